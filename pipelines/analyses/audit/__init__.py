"""Auditing one probe against a run: what it reads, and whether the model uses it."""
