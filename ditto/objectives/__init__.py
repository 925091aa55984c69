"""One loss a file: tensors in, tensor out."""
