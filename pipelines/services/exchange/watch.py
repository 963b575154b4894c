"""A probe's scores of the tokens that a user's `generate` makes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from probescope.pipelines.services.exchange.named_probe import NamedProbe
from probescope.probes.arrays import Floats, Ints
from probescope.probes.bags import Bags

if TYPE_CHECKING:
    from probescope.pipelines.backends.nnsight.watching import Generation


@dataclass(frozen=True)
class Reply:
    """The new tokens of one sequence, without its end marker. A higher score means true."""

    token_ids: Ints
    token_scores: Floats  # NaN for a last token that never went through the model
    score: float  # of the scored tokens, pooled as the probe pools; NaN if there are none


class Watch:
    """What `probe.watch` gives. `replies` gains one for each sequence when a `generate` ends."""

    def __init__(self, probe: NamedProbe) -> None:
        self.replies: list[Reply] = []
        self._probe, self._pooling = probe, probe.statement_pooling
        self._running: Generation | None = None

    @property
    def latest(self) -> Floats | None:
        """During `generate`: each sequence's score of the token before its newest, if any."""
        running = self._running
        states = running.latest() if running else None
        return None if states is None else self._scores(Bags.singletons(states))

    def begin(self, generation: "Generation") -> None:
        self._running = generation

    def end(self, generation: "Generation") -> None:
        self._running = None
        self.replies += [self._reply(ids, states) for ids, states in generation.replies()]

    def _reply(self, ids: Ints, states: Floats) -> Reply:
        scores = np.full(len(ids), np.nan)
        if not len(states):
            return Reply(ids, scores, np.nan)
        scores[: len(states)] = self._scores(Bags.singletons(states))
        whole = Bags(states, np.arange(len(states)), np.array([0, len(states)]))
        return Reply(ids, scores, float(self._scores(whole)[0]))

    def _scores(self, bags: Bags) -> Floats:
        return self._probe.scores(bags, self._pooling)
