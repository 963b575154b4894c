"""Find out what a truth probe of a language model reads."""

from probescope.api import audit, extract, fit_probe, load_probe, open
from probescope.errors import ProbescopeError

__all__ = ["ProbescopeError", "audit", "extract", "fit_probe", "load_probe", "open"]
