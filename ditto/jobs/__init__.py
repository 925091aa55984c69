"""Whole runs that keep their progress in a folder."""
