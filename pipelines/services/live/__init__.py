"""A stored run and its model, on text that someone types."""
