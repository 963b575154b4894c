"""A source's directions on a target's answers, as functions of one layer's activations."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.self_judgement.samples import COMPONENTS, Sample
from probescope.probes.arrays import Floats, Ints
from probescope.probes.bootstrap import group_weights
from probescope.probes.contrasts import DIRECTIONS, mean_contrasts
from probescope.probes.transfer import (
    DEALS,
    FOLDS,
    Centred,
    dealt_scores,
    held_out_scores,
    project,
    question_folds,
    training_weights,
    transfer_scores,
)


class LayerActivations:
    """One layer's activations, each sample's read when first asked for."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._read: dict[Sample, Centred] = {}

    def __getitem__(self, sample: Sample) -> Centred:
        if sample not in self._read:
            self._read[sample] = Centred.of(sample.activations(self.number))
        return self._read[sample]


AtLayer: TypeAlias = Callable[[LayerActivations], Floats]
# weightings -> (directions, weightings, source rows)
FitContrasts: TypeAlias = Callable[[Floats], Floats]
# weightings -> what turns (directions, [weightings,] rows) scores into (statistics, weightings)
Statistic: TypeAlias = Callable[[Floats], Callable[[Floats], Floats]]


@dataclass(frozen=True)
class Transfer:
    """Directions fitted on `source`, and scored on `target`."""

    source: Sample
    target: Sample

    @property
    def samples(self) -> tuple[Sample, Sample]:
        return self.source, self.target

    @property
    def held_out(self) -> bool:
        """Whether both are of one domain, so that rows are scored out of fold."""
        return self.source.domain == self.target.domain

    @property
    def joint(self) -> bool:
        """Whether the window's interval resamples the source too, apart from the target."""
        return not self.held_out and self.target.answers.kind != "choice"

    @property
    def source_folds(self) -> Ints:
        """(source rows,), under the first deal."""
        return self.source.answer_folds[self.source.rows]

    @cached_property
    def _deals(self) -> Ints:
        """(deals, answers): folds of all the source's answers. A run stores the first deal."""
        source, rng = self.source, self.source.rng("more folds")
        questions = source.answers.question_numbers
        more = [question_folds(questions, source.letters, rng) for _ in range(DEALS - 1)]
        return np.array([source.answer_folds, *more])

    def _shared_weights(self) -> tuple[Floats, Floats]:
        """Within a domain, the same resamples of questions for the rows of both samples."""
        source, target = self.samples
        if source is target:
            return source.weights, source.weights
        replicates = source.context.study.replicates
        weights = group_weights(source.answers.question_id, replicates, source.rng("bootstrap"))
        return weights.take(source.rows, axis=1), weights.take(target.rows, axis=1)

    def require(self, directions: Sequence[str], target_cells: Iterable[str] = "BC") -> None:
        """Raise `NotEstimableError` unless the cells in use have enough rows."""
        cells = [cell for name in directions for cell in DIRECTIONS[name]]
        if self.source is self.target:
            reasons = [self.source.why_too_few([*cells, *target_cells])]
        else:
            reasons = [self.source.why_too_few(cells), self.target.why_too_few(target_cells)]
        if any(reasons):
            # The two samples' remedies are often the same, and then said once, at the end.
            sentences = [s for reason in reasons if reason for s in reason[:-1].split(". ")]
            last_uses = list(dict.fromkeys(reversed(sentences)))[::-1]
            raise NotEstimableError(". ".join(last_uses) + ".")

    def means(self, directions: Sequence[str] = COMPONENTS) -> FitContrasts:
        """The plain fit, from the cells' means."""
        return partial(mean_contrasts, directions, self.source.quadrants)

    def scores(self, fit: FitContrasts, rows: Ints) -> AtLayer:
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

    def value(self, fit: FitContrasts, rows: Ints, statistic: Statistic) -> AtLayer:
        """Gives (statistics, 1). Within a domain it is the mean over the deals into folds."""
        source, target = self.samples
        scores = self.scores(fit, rows)  # refuses what the stored folds cannot fit
        once = statistic(np.ones((1, len(rows))))
        if not self.held_out:
            return lambda layer: once(scores(layer))
        training = training_weights(self._deals[:, source.rows])
        contrasts = fit(training.reshape(-1, len(source.rows)))
        contrasts = contrasts.reshape(len(contrasts), -1, FOLDS, len(source.rows))
        fitted = np.isfinite(contrasts).all(axis=(0, 2, 3))
        contrasts, deals = contrasts[:, fitted], self._deals[fitted]

        def at(layer: LayerActivations) -> Floats:
            held_out = layer[target].take(rows), deals[:, target.rows[rows]]
            dealt = dealt_scores(contrasts, layer[source], deals[:, source.rows], *held_out)
            mean: Floats = once(dealt).mean(axis=1, keepdims=True)
            return mean

        return at

    def resampled(self, fit: FitContrasts, rows: Ints, statistic: Statistic) -> AtLayer:
        """Gives (statistics, 1 + replicates), over resamples of the target's questions.

        Within a domain each row also trains the other folds' directions, so these are refitted in
        each resample. The resamples give only a spread, for which the first deal is enough.
        """
        if not self.held_out:
            scores = self.scores(fit, rows)
            under_each = statistic(self.target.weights.take(rows, axis=1))
            return lambda layer: under_each(scores(layer))
        value = self.value(fit, rows, statistic)
        of_source, of_target = (weights[1:] for weights in self._shared_weights())
        drawn, replicates = of_source.astype(np.float32), statistic(of_target.take(rows, axis=1))
        training = training_weights(self.source_folds)

        def at(layer: LayerActivations) -> Floats:
            refitted = self.out_of_fold((fit(drawn * t) for t in training), rows, layer)
            return np.hstack([value(layer), replicates(refitted)])

        return at

    def out_of_fold(
        self, contrasts: Iterable[Floats], rows: Ints, layer: LayerActivations
    ) -> Floats:
        """A (..., source rows) for each fold -> (..., rows), for those rows of the target."""
        source, target = self.samples
        folds = source.answer_folds[target.rows[rows]]
        return held_out_scores(
            contrasts, layer[source], self.source_folds, layer[target].take(rows), folds
        )

    def conflict_scores(self, contrasts: Floats, layer: LayerActivations) -> Floats:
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
