"""A source's directions on a target's answers, as functions of one layer's activations."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from probescope.errors import NotEstimableError
from probescope.pipelines.self_judgement.samples import COMPONENTS, Sample
from probescope.probes.arrays import Floats, Ints
from probescope.probes.contrasts import DIRECTIONS, mean_contrasts
from probescope.probes.transfer import (
    Centred,
    held_out_scores,
    project,
    training_weights,
    transfer_scores,
)


class Layer:
    """One layer's activations, each sample's read when first asked for."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._read: dict[Sample, Centred] = {}

    def __getitem__(self, sample: Sample) -> Centred:
        if sample not in self._read:
            self._read[sample] = Centred.of(sample.activations(self.number))
        return self._read[sample]


AtLayer: TypeAlias = Callable[[Layer], Floats]


@dataclass(frozen=True)
class Transfer:
    source: Sample
    target: Sample

    @property
    def samples(self) -> tuple[Sample, Sample]:
        return self.source, self.target

    @property
    def held_out(self) -> bool:
        return self.source.domain == self.target.domain

    @property
    def joint(self) -> bool:
        """Whether the window's interval resamples the source as well as the target."""
        return not self.held_out and self.target.answers.kind != "choice"

    @property
    def source_folds(self) -> Ints:
        return self.source.answer_folds[self.source.rows]

    def require(self, directions: Sequence[str], target_cells: Iterable[str] = "BC") -> None:
        cells = [cell for name in directions for cell in DIRECTIONS[name]]
        if self.source is self.target:
            reasons = [self.source.lack([*cells, *target_cells])]
        else:
            reasons = [self.source.lack(cells), self.target.lack(target_cells)]
        if any(reasons):
            raise NotEstimableError(" ".join(filter(None, reasons)))

    def scores(self, directions: Sequence[str] = COMPONENTS) -> AtLayer:
        """Gives (directions, target rows)."""
        return self.scores_of(partial(mean_contrasts, directions, self.source.quadrants))

    def scores_of(self, fit: Callable[[Floats], Floats]) -> AtLayer:
        """`fit` turns weightings of the source's rows into (directions, weightings, rows)."""
        source, target = self.source, self.target
        if not self.held_out:
            contrasts = fit(np.ones((1, len(source.rows))))[:, 0]
            return lambda layer: transfer_scores(contrasts, layer[source], layer[target])
        folds, target_folds = self.source_folds, source.answer_folds[target.rows]
        by_fold = fit(training_weights(folds))
        if np.isnan(by_fold).any():
            raise NotEstimableError(
                f"With one fold of {source.domain} held out, too few kinds of answer remain to fit "
                "the directions. Add questions."
            )
        return lambda layer: held_out_scores(
            by_fold, layer[source], folds, layer[target], target_folds
        )

    def conflict_scores(self, contrasts: Floats, layer: Layer) -> Floats:
        """(..., source rows) -> (..., conflicts), up to a constant that no AUC can see."""
        conflicts = layer[self.target].deviations[self.target.conflicts]
        return project(contrasts, layer[self.source].deviations, conflicts)


def transfers(sources: Sequence[Sample], targets: Sequence[Sample]) -> list[Transfer]:
    """From every free-response domain to every domain, itself included."""
    return [
        Transfer(source, target)
        for source in sources
        if source.answers.kind != "choice"
        for target in targets
    ]
