"""Find out what a truth probe of a language model reads."""

from probescope.api import extract, open
from probescope.errors import ProbescopeError

__all__ = ["ProbescopeError", "extract", "open"]
