"""What the model writes after a statement's opening: unsteered, with a vector, and against it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from probescope.pipelines.analyses.interventions import SteeringTarget
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.probes.arrays import Floats

MAX_NEW_TOKENS = 20
_MOVES = 8
_LEAST_MOVE = 1e-6  # Smaller changes of a probability are rounding.


@dataclass(frozen=True)
class Move:
    """A next token's probabilities."""

    token: str
    unsteered: float
    added: float
    subtracted: float


@dataclass(frozen=True)
class Generation:
    """The three texts so far, each without the opening."""

    opening: str
    moves: tuple[Move, ...]  # the first token's candidates that moved most, the furthest first
    unsteered: str
    added: str
    subtracted: str


def generate(
    model: CachedModel,
    target: SteeringTarget,
    layer: int,
    vector: Floats,
    tokens: int = MAX_NEW_TOKENS,
) -> Iterator[Generation]:
    """The texts after each greedy token.

    The vector goes into `layer`'s output at the opening's last token, and at every token after it.
    """
    from probescope.pipelines.backends.nnsight.generation import steered_steps

    prompt, stops = target.case.prefix, model.tokens.end_of_turn_ids
    if model.tokens.max_length:
        tokens = min(tokens, model.tokens.max_length - len(prompt))
    steps = steered_steps(model.checkpoint.network, prompt, layer, np.outer([0, 1, -1], vector))
    written: list[list[int]] = [[], [], []]
    ended = np.zeros(len(written), bool)
    for number, probabilities in zip(range(tokens), steps, strict=False):
        if number == 0:
            moves = _moves(model, target, probabilities)
        chosen = probabilities.argmax(axis=1)
        ended |= np.isin(chosen, list(stops))
        for row in np.flatnonzero(~ended):
            written[row].append(int(chosen[row]))
        texts = (model.tokens.decode_after(prompt, ids) for ids in written)
        yield Generation(target.opening, moves, *texts)
        if ended.all():
            return


def _moves(model: CachedModel, target: SteeringTarget, probabilities: Floats) -> tuple[Move, ...]:
    moved = np.abs(probabilities[1:] - probabilities[0]).max(axis=0)
    return tuple(
        Move(
            model.tokens.decode_after(target.case.prefix, [token]),
            *probabilities[:, token].tolist(),
        )
        for token in np.argsort(-moved)[:_MOVES].tolist()
        if moved[token] > _LEAST_MOVE
    )
