"""Letting a model write and judging it."""
