"""Words, sentences and loops, in any script. Pure Python."""
