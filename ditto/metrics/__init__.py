"""Measures of texts that exist already. Needs no model and no torch."""
