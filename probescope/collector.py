"""Keeping Python's garbage collector from slowing imports down."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_SELDOM = 200  # collections of the middle generation for each full one, where Python has 10


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """Each full collection visits all that has been imported, which takes a fifth of the time.

    Young objects are collected as before, so cycles that hold large arrays do not pile up.
    """
    before = gc.get_threshold()
    gc.set_threshold(before[0], before[1], _SELDOM)
    try:
        yield
    finally:
        if before[2] != _SELDOM:  # or another thread's block set it, and will reset it
            gc.set_threshold(*before)
