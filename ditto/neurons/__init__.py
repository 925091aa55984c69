"""Which neurons and attention heads drive a loop."""
