"""One kind of training row a file."""
