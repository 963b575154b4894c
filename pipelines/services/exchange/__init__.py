"""Probes, directions and tables on their way in from other tools, and out to them."""
