"""One kind of task a file, each with its forms for training, for validation and for the final test."""
