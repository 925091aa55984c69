"""Files, folders and hub data sets, read as documents. Needs no torch."""
