"""Functions from a table to an Altair chart."""
