"""Everything between a study and its run file, and the live services."""
