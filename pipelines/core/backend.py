"""What can be asked of the model, as plain token ids."""

from dataclasses import dataclass
from typing import TypeAlias

from probescope.probes.arrays import Floats

TokenIds: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class TokenRequest:
    """One text, and what to take from the pass over it."""

    ids: TokenIds
    keep: range = range(0)  # the positions whose activations are wanted
    score: tuple[tuple[int, int], ...] = ()  # (position, token): log P(token comes after position)


@dataclass(frozen=True)
class Response:
    text: str  # what the model added to the prompt, without the end of its turn
    finished: bool  # False when the token limit cut it off


@dataclass(frozen=True)
class Continuation:
    ids: TokenIds
    scored: int  # how many of the last ids count toward the log-probability


@dataclass(frozen=True)
class SteeringCase:
    """A vector is added at the last token of `prefix`; then each continuation is scored."""

    prefix: TokenIds
    continuations: tuple[Continuation, ...]  # equally many in all the cases of a request


@dataclass(frozen=True)
class Steered:
    baseline: Floats  # (cases, continuations): log-probabilities with no steering
    log_probs: Floats  # (vectors, cases, continuations)
    # (vectors, cases): KL(unsteered || steered) of the distribution that predicts the first
    # continuation's first scored token, with that token left out
    divergence: Floats
