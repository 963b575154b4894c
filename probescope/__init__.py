"""Find out what a truth probe of a language model reads."""

from probescope.api import audit, audit_scores, extract, fit_probe, load_probe, open
from probescope.errors import ProbescopeError

__all__ = ["ProbescopeError", "audit", "audit_scores", "extract", "fit_probe", "load_probe", "open"]
