"""Getting a table of scores to audit: from a user's table, or from a probe and answers."""
