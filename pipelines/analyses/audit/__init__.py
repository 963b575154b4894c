"""What a score reads: a table of scores in, typed results out. It needs no model."""
