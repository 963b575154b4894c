"""Does a score follow correctness (OC), self-judgement (SJ), both, or only length?

On conflicts OC = 1 - SJ, so a score that reads both looks there like one that reads neither. Each
effect here is an AUC between cells that differ in one label and agree in the other.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.stats import rankdata

from probescope.probes.arrays import Floats, Labels
from probescope.probes.auc import weighted_auc
from probescope.probes.bootstrap import summarise
from probescope.probes.estimate import Estimate
from probescope.probes.nulls import random_signs, rank_p_value
from probescope.probes.quadrants import QUADRANTS, in_cells
from probescope.probes.regression import WeightedRegression

Finding = Literal["claimed", "length", "fragile", "like_random", "none", "too_wide"]
Verdict = Literal[
    "correctness", "self-judgement", "both", "surface cue", "none found", "too few rows"
]

# Two effects, each with two signs and two bars to clear: at 95%, one unrelated direction in ten
# would be given a verdict.
LEVEL = 0.99
NULL_DRAWS = 999
EFFECTS = {"oc_effect": ("AC", "BD"), "sj_effect": ("AB", "CD")}  # first cell over second

_STRONG = 0.25  # an interval that holds both 0.5 and an AUC this far from it tells nothing
_LEAST_KEPT = 0.2
_CELL_SCALE = 1e-3


@dataclass(frozen=True)
class Effect:
    raw: Estimate
    without_length: Estimate
    null_reach: float  # an effect must be further than this from 0.5 to beat the null directions
    null_p_value: float
    finding: Finding


@dataclass(frozen=True)
class Decision:
    effects: dict[str, Effect]
    length_share: Estimate  # of the score's variance within cells
    verdict: Verdict
    reversed: bool


def decide(
    scores: Floats, null_scores: Floats, quadrants: Labels, lengths: Floats, weights: Floats
) -> Decision:
    """`scores` is (rows,), or (weightings, rows) for a direction that is refitted in each.

    `null_scores` is (draws, rows), `lengths` (rows, measures), and `weights` is a group bootstrap.
    """
    adjusted = residualise(scores, lengths, quadrants, weights)
    cells = WeightedRegression.on(_indicators(quadrants), weights)
    left, whole = ((weights * cells.residuals(s) ** 2).sum(axis=1) for s in (adjusted, scores))
    share = summarise(1 - np.divide(left, whole, out=np.ones_like(left), where=whole != 0))
    once = np.ones((1, len(quadrants)))
    nulls = [np.abs(cell_auc(null_scores, quadrants, p, once) - 0.5) for p in EFFECTS.values()]
    effects = {
        name: _effect(
            cell_auc(scores, quadrants, pairs, weights),
            cell_auc(adjusted, quadrants, pairs, weights),
            distances,
            share.value,
        )
        for (name, pairs), distances in zip(EFFECTS.items(), nulls, strict=True)
    }
    # A score that reads both has less of each than a null direction that falls on one of them,
    # so the pair is also ranked as a pair, by its lesser effect.
    lesser = min(abs(effect.raw.value - 0.5) for effect in effects.values())
    survive = all(survives(effect.raw, effect.without_length) for effect in effects.values())
    if survive and lesser > _reach(np.minimum(*nulls)):
        effects = {name: replace(effect, finding="claimed") for name, effect in effects.items()}
    verdict = _verdict(effects["oc_effect"].finding, effects["sj_effect"].finding)
    behind = "length" if verdict == "surface cue" else "claimed"
    backward = any(e.finding == behind and e.raw.value < 0.5 for e in effects.values())
    return Decision(effects, share, verdict, backward)


def cell_auc(scores: Floats, quadrants: Labels, pairs: tuple[str, ...], weights: Floats) -> Floats:
    """The mean, over `pairs` such as "AC", of the AUC of the first cell over the second."""
    aucs = []
    for pair in pairs:
        rows = in_cells(quadrants, pair)
        aucs.append(weighted_auc(scores[..., rows], quadrants[rows] == pair[0], weights[:, rows]))
    mean: Floats = np.mean(aucs, axis=0)
    return mean


def residualise(scores: Floats, covariates: Floats, quadrants: Labels, weights: Floats) -> Floats:
    """The scores less what the covariates explain, fitted anew under each weighting.

    Slopes are fitted within cells. A slope over all rows would take part of a real effect for
    the covariate's whenever the two are correlated.
    """
    curves = _curves(covariates)
    # Where a covariate cannot be told from the cells, least squares takes the solution of least
    # norm. Small cell columns make that the one which gives the covariate the credit.
    cells = _CELL_SCALE * _indicators(quadrants)
    regression = WeightedRegression.on(np.hstack([curves, cells]), weights)
    explained = regression.solve(scores)[:, : curves.shape[1]] @ curves.T
    # A score that is all covariate must leave ties, not rounding errors that still rank the rows.
    step = 1e-5 * (np.nanstd(scores) or 1.0)
    residuals = scores - explained
    rounded: Floats = np.round((residuals - residuals[:, :1]) / step) * step
    return rounded


def null_scores(
    activations: Floats, groups: Labels, draws: int, rng: np.random.Generator
) -> Floats:
    """(draws, rows): each row's score on random-sign sums of the other groups' centred rows.

    A row's product with itself would swamp the rest in many dimensions, and so narrow the band.
    """
    centred = (activations - activations.mean(axis=0, dtype=np.float64)).astype(np.float32)
    signs = random_signs((draws, len(centred)), rng)
    scores: Floats = np.linalg.multi_dot([signs, centred, centred.T])
    order = np.argsort(groups, kind="stable")
    for rows in np.split(order, np.unique(groups[order], return_index=True)[1][1:]):
        scores[:, rows] -= signs[:, rows] @ (centred[rows] @ centred[rows].T)
    return scores


def survives(raw: Estimate, adjusted: Estimate) -> bool:
    """With enough rows, the trace that any imperfect adjustment leaves would be significant too."""
    kept = abs(adjusted.value - 0.5) >= _LEAST_KEPT * abs(raw.value - 0.5)
    return kept and raw.side_of(0.5) * adjusted.side_of(0.5) > 0


def _effect(raw: Floats, adjusted: Floats, distances: Floats, length_share: float) -> Effect:
    """`distances` are those of the null directions' effects from 0.5."""
    whole, rest = summarise(raw, LEVEL), summarise(adjusted, LEVEL)
    size, reach = abs(whole.value - 0.5), _reach(distances)
    sign, stands_out = whole.side_of(0.5), size > reach
    # That significance is lost does not show that length is the cause: the loss must be real too.
    taken = summarise(raw - adjusted, LEVEL)
    explained = taken.side_of(0) == sign and abs(taken.value) >= size / 2
    finding: Finding
    if not sign:
        finding = "too_wide" if max(whole.high - 0.5, 0.5 - whole.low) >= _STRONG else "none"
    elif survives(whole, rest):
        finding = "claimed" if stands_out else "like_random"
    # Where length dominates the activations, null directions read it too. That does not clear a
    # score which is mostly length.
    elif explained and (stands_out or length_share >= 0.5):
        finding = "length"
    else:
        finding = "fragile" if stands_out else "like_random"
    return Effect(whole, rest, reach, rank_p_value(size, distances), finding)


def _reach(nulls: Floats) -> float:
    """What a statistic must exceed for its rank p-value to be `1 - LEVEL` or less."""
    return float(np.sort(nulls)[-round((1 - LEVEL) * (len(nulls) + 1))])


def _verdict(oc: Finding, sj: Finding) -> Verdict:
    if oc == "claimed":
        return "both" if sj == "claimed" else "correctness"
    if sj == "claimed":
        return "self-judgement"
    if "length" in (oc, sj):
        return "surface cue"
    return "too few rows" if "too_wide" in (oc, sj) else "none found"


def _indicators(quadrants: Labels) -> Floats:
    return np.column_stack([quadrants == cell for cell in QUADRANTS]).astype(np.float64)


def _curves(covariates: Floats) -> Floats:
    """Orthonormal columns that span each covariate, its rank, and the log of its excess.

    A line alone would leave part of a curved dependence behind, to pass for an effect.
    """
    excess = covariates - covariates.min(axis=0)
    columns = np.hstack([excess, np.log1p(excess), rankdata(covariates, axis=0)])
    columns = columns[:, np.ptp(columns, axis=0) > 0]
    columns = (columns - columns.mean(axis=0)) / columns.std(axis=0)
    basis, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    curves: Floats = basis[:, sizes > 1e-6 * sizes.max(initial=0)] * np.sqrt(len(columns))
    return curves
