"""Letting a model write, behind one interface."""
