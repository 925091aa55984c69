"""All that knows how a model is built and called."""
