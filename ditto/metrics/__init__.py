"""Measures of repetition, quality and harm."""
