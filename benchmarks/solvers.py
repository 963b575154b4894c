"""sAwMIL's hinge problems, on the statements' real activations at the middle layer.

Each baseline is tried at several tolerances, and its time is that of the loosest one that comes
within 0.1% of our objective. Ours runs until it has proved itself within 0.1% of the optimum, and
again to its usual, far tighter tolerance, which gives the figures in brackets.
"""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import osqp
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from benchmarks.models import Models
from benchmarks.results import DisagreementError, Result, timed, within
from probescope.pipelines.backends.cache import DiskCache
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.core.backend import TokenRequest
from probescope.pipelines.core.progress import Progress
from probescope.probes.arrays import Bools, Floats
from probescope.probes.bags import Bags
from probescope.probes.hinge import INTERCEPT_FEATURE, TOLERANCE, HingeFit, HingeSolver
from probescope.probes.sawmil import Head, SawMIL, bag_solver, fit_head, relabel, token_rows
from probescope.probes.scaler import Scaler

C = SawMIL().C
CLOSE = 1e-3
_REPEATS = 5


def measure_head(models: Models, tokens: int = 2000) -> Result:
    bags, mask, positive = _statements(models, tokens)
    _head(bags, mask, positive)  # compiles
    _, usual_seconds = timed(partial(_head, bags, mask, positive), _REPEATS)
    head, seconds = timed(partial(_head, bags, mask, positive, CLOSE), _REPEATS)

    z = StandardScaler().fit_transform(bags.tokens[bags.index].astype(np.float64))
    z = np.column_stack([z, np.full(len(z), INTERCEPT_FEATURE)])
    inside, lengths = np.repeat(positive, bags.lengths), bags.lengths[positive]
    means = np.add.reduceat(z, bags.offsets[:-1])[positive] / lengths[:, None]
    counts = [(~inside).sum(), len(means)]
    by_bag = (
        np.vstack([-z[~inside], means]),
        np.r_[np.ones(counts[0]), (2 - lengths) / lengths],
        np.repeat(C / np.array(counts), counts),
    )
    sign = np.where(_picked(bags, mask, positive, head), 1, -1)
    by_token = (sign[:, None] * z, np.ones(len(z)), np.full(len(z), C / len(z)))
    stages = [
        _loosest(partial(_dual_qp, *problem), problem, fit, repeats=1)
        for problem, fit in ((by_bag, head.bag_fit), (by_token, head.fit))
    ]
    return Result(
        f"One sAwMIL head, {len(z):,} tokens",
        "a dense dual QP for each stage (OSQP)",
        sum(seconds for _, seconds in stages),
        seconds,
        200,
        within(CLOSE, max(difference for difference, _ in stages), "both objectives"),
        usual_seconds,
    )


def measure_final(models: Models, tokens: int = 49_000) -> Result:
    bags, mask, positive = _statements(models, tokens)
    rows = token_rows(bags, _picked(bags, mask, positive, _head(bags, mask, positive)), C)
    scaler = Scaler.fit(bags.tokens, bags.repeats)  # Neither side is timed for its z-scores' scale.
    solver = partial(HingeSolver, bags.tokens, scaler)
    _, usual_seconds = timed(lambda: solver().solve(rows), _REPEATS)
    fit, seconds = timed(lambda: solver(tolerance=CLOSE).solve(rows), _REPEATS)
    z = (bags.tokens[rows.index] - scaler.mean) * scaler.gain

    def liblinear(tolerance: float) -> Floats:
        svc = LinearSVC(
            loss="hinge", C=1, intercept_scaling=INTERCEPT_FEATURE, tol=tolerance, random_state=0
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            svc.set_params(max_iter=100_000).fit(z, rows.sign, sample_weight=rows.cost)
        return np.r_[svc.coef_[0], svc.intercept_ / INTERCEPT_FEATURE]

    signed = rows.sign[:, None] * np.column_stack([z, np.full(len(z), INTERCEPT_FEATURE)])
    problem = (signed, rows.margin, rows.cost)
    difference, baseline_seconds = _loosest(liblinear, problem, fit, _REPEATS)
    return Result(
        f"One final-stage fit, {len(bags.index):,} tokens",
        f"`LinearSVC` with hinge loss on the {len(z):,} distinct tokens",
        baseline_seconds,
        seconds,
        3,
        within(CLOSE, difference, "objectives"),
        usual_seconds,
    )


def _statements(models: Models, tokens: int) -> tuple[Bags, Bools, Bools]:
    """About so many tokens' bags, their mask, and which are true. The activations are kept."""
    cache = DiskCache(models.folder / "activations")
    model = CachedModel(models.checkpoint, cache, Progress())
    everything = models.statements()
    mean_length = np.mean([len(model.tokens.statement(each.text).bag) for each in everything])
    statements = models.statements(round(tokens / mean_length))
    encoded = [model.tokens.statement(each.text, each.object_span) for each in statements]
    layer = model.n_layers // 2
    bags = model.read([TokenRequest(each.ids, each.bag) for each in encoded], [layer], "").bags(
        layer
    )
    mask = np.concatenate([each.mask for each in encoded])
    return bags, mask, np.array([each.label == "true" for each in statements])


def _head(bags: Bags, mask: Bools, positive: Bools, tolerance: float = TOLERANCE) -> Head:
    solver = bag_solver(bags, Scaler.fit(bags.tokens, bags.repeats), tolerance)
    return fit_head(solver, bags, mask, C, None, positive)


def _picked(bags: Bags, mask: Bools, positive: Bools, head: Head) -> Bools:
    """Both sides' last stage gets these labels, so that their objectives can be compared."""
    solver = HingeSolver(bags.tokens, Scaler.fit(bags.tokens, bags.repeats))
    picked = np.repeat(positive, bags.lengths)
    scores = solver.scores(head.bag_fit, bags.index[picked])
    picked[picked.copy()] = relabel(scores, mask[picked], head.eta)[0]
    return picked


def _dual_qp(signed: Floats, margin: Floats, cost: Floats, tolerance: float) -> Floats:
    problem = osqp.OSQP()
    problem.setup(
        sparse.csc_matrix(np.triu(signed @ signed.T)),
        -margin,
        sparse.csc_matrix(sparse.eye(len(signed))),
        np.zeros(len(signed)),
        cost,
        eps_abs=tolerance,
        eps_rel=tolerance,
        max_iter=100_000,
        verbose=False,
    )
    return problem.solve(raise_error=True).x @ signed


def _loosest(
    solve: Callable[[float], Floats],
    problem: tuple[Floats, Floats, Floats],
    ours: HingeFit,
    repeats: int,
) -> tuple[float, float]:
    """The objectives' relative difference, and the baseline's seconds."""
    signed, margin, cost = problem

    def objective(weights: Floats) -> float:
        return weights @ weights / 2 + cost @ np.maximum(margin - signed @ weights, 0)

    reached = objective(np.r_[ours.weights, ours.bias / INTERCEPT_FEATURE])
    for tolerance in 10.0 ** -np.arange(9):
        weights, seconds = timed(partial(solve, tolerance), repeats)
        excess = objective(weights) / reached - 1
        if excess <= CLOSE:
            return abs(excess), seconds
    raise DisagreementError(f"The baseline's objective stays {excess:.1%} above ours.")
