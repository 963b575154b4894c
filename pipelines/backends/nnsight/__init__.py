"""The language model. Outside this package, only the reader of .pt files imports torch."""

import os

# By default torch's idle threads spin for so long that a run and a live page starve each other.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
