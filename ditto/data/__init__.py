"""Documents as tokens: examples, prompts, rows and the corpus."""
