"""Tasks that a model carries out by itself and a program checks. Needs no torch."""
