"""Probes of true, false and neither statements."""
