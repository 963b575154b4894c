"""The types that all parts share, with settings, progress and seeds."""
