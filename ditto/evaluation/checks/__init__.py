"""One check a file, each with its own measures, their names and their tolerances."""
