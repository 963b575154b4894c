"""Correctness against the judgement that a model passes on its own answers."""
