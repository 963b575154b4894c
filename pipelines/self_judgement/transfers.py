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
Fit: TypeAlias = Callable[[Floats], Floats]  # weightings -> (directions, weightings, source rows)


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
    def refits_folds(self) -> bool:
        return self.source is self.target

    @property
    def joint(self) -> bool:
        """Whether the window's interval resamples the source too, apart from the target."""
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
            # The two samples' remedies are often the same, and then said once, at the end.
            sentences = [s for reason in reasons if reason for s in reason[:-1].split(". ")]
            last_uses = list(dict.fromkeys(reversed(sentences)))[::-1]
            raise NotEstimableError(". ".join(last_uses) + ".")

    def means(self, directions: Sequence[str] = COMPONENTS) -> Fit:
        return partial(mean_contrasts, directions, self.source.quadrants)

    def scores(self, fit: Fit, rows: Ints) -> AtLayer:
        """Gives (directions, rows), for those rows of the target."""
        source, target = self.samples
        if not self.held_out:
            contrasts = fit(np.ones((1, len(source.rows))))[:, 0]
            return lambda layer: transfer_scores(contrasts, layer[source], layer[target])[:, rows]
        by_fold = fit(training_weights(self.source_folds)).swapaxes(0, 1)
        if np.isnan(by_fold).any():
            raise NotEstimableError(
                f"With one fold of {source.domain} held out, too few kinds of answer remain to fit "
                "the directions. Add questions."
            )
        return partial(self.out_of_fold, by_fold, rows)

    def resampled_scores(self, fit: Fit, rows: Ints) -> AtLayer:
        """As `scores`, but within a domain (directions, 1 + replicates, rows), refitted each time.

        There each row also trains the other folds' directions, so that the scores' errors are
        correlated, and an interval that took them as given would be too narrow.
        """
        scores = self.scores(fit, rows)  # refuses what cannot be fitted even once
        if not self.refits_folds:
            return scores
        weights = self.source.weights.astype(np.float32)
        training = training_weights(self.source_folds)
        return lambda layer: self.out_of_fold((fit(weights * t) for t in training), rows, layer)

    def out_of_fold(self, contrasts: Iterable[Floats], rows: Ints, layer: Layer) -> Floats:
        source, target = self.samples
        folds = source.answer_folds[target.rows[rows]]
        return held_out_scores(
            contrasts, layer[source], self.source_folds, layer[target].take(rows), folds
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
