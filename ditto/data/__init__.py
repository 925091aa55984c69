"""Reading sources and making rows of tokens."""
