"""Builders of the built-in tables. They are not in the wheel."""
