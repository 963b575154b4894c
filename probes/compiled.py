"""How the inner loops are compiled."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

from numba import njit

P = ParamSpec("P")
R = TypeVar("R")


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    """Compile on first call, free of the GIL, and with sums reordered so that they vectorise."""
    options = {"nogil": True, "fastmath": {"reassoc", "contract"}}
    try:
        dispatcher = njit(cache=True, **options)(function)
    except RuntimeError:  # neither the install nor the home folder can be written to
        dispatcher = njit(**options)(function)
    return cast(Callable[P, R], dispatcher)
