"""The checks that every evaluation runs. Tables, the verdict and dashboards follow from this list."""

from ditto.evaluation.checks import copying, fluency, human_likeness, length, perplexity, repetition

CHECKS = [
    repetition.CHECK,
    copying.CHECK,
    fluency.CHECK,
    perplexity.CHECK,
    human_likeness.CHECK,
    length.CHECK,
]
MEASURES = {name: measure for check in CHECKS for name, measure in check.measures.items()}
