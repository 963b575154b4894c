"""How the inner loops are compiled."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

from numba import njit

P = ParamSpec("P")
R = TypeVar("R")


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    """Compile on first call, free of the GIL, and with sums reordered so that they vectorise.

    numba's cache would save under three seconds a process, and is made of pickles.
    """
    dispatcher = njit(nogil=True, fastmath={"reassoc", "contract"}, no_cfunc_wrapper=True)(function)
    return cast(Callable[P, R], dispatcher)
