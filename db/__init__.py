"""Run files: their schema, the writer and the readers."""
