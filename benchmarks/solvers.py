"""sAwMIL's hinge fits at a width of 4,096, against `LinearSVC` at the same accuracy.

The activations are real, but no model that wide is loaded: the middle layers of a smaller one are
joined side by side. Such columns are more alike than those of a wide model may be.

Both sides fit the last stage of the three heads, one after another on one thread. `LinearSVC`
cannot state the first stage, whose margins differ by row. Ours runs to the tolerance that runs use.
`LinearSVC` gets its rows already z-scored, and the loosest `tol` that is as accurate.
"""

import warnings
from functools import partial
from math import ceil

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from benchmarks.models import Models
from benchmarks.results import DisagreementError, Result, timed, within
from probescope.pipelines.backends.cache import DiskCache
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.core.backend import TokenRequest
from probescope.pipelines.core.progress import Progress
from probescope.probes.arrays import Bools, Floats, Labels
from probescope.probes.bags import Bags
from probescope.probes.geometry import cosine_matrix
from probescope.probes.hinge import INTERCEPT_FEATURE, TOLERANCE, HingeFit, HingeRows, HingeSolver
from probescope.probes.sawmil import SawMIL, bag_solver, fit_head, token_rows
from probescope.probes.scaler import Scaler

C = SawMIL().C


def measure(models: Models, statements: int = 1200, width: int = 4096) -> Result:
    bags, mask, labels = _joined(models, statements, width)
    scaler = Scaler.fit(bags.tokens, bags.repeats)
    solver = bag_solver(bags, scaler)
    heads = [fit_head(solver, bags, mask, C, None, labels == name) for name in np.unique(labels)]
    problems = [token_rows(bags, head.picked, C) for head in heads]

    def ours() -> list[HingeFit]:
        return list(map(HingeSolver(bags.tokens, scaler).solve, problems))

    with threadpool_limits(1):
        fits, seconds = timed(ours, repeats=2)
        z = (bags.tokens - scaler.mean) * scaler.gain
        theirs = [_liblinear(z, rows, fit) for rows, fit in zip(problems, fits, strict=True)]
    apart = max(
        1 - cosine_matrix(np.array([fit.weights, weights]))[0, 1]
        for fit, (weights, _) in zip(fits, theirs, strict=True)
    )
    return Result(
        f"sAwMIL's last stage, {len(heads)} heads, {len(z):,} distinct tokens of width {width:,}",
        "`LinearSVC` with hinge loss, as accurate",
        sum(seconds for _, seconds in theirs),
        seconds,
        3,
        f"objectives within {TOLERANCE:.0e}; {within(1e-4, abs(apart), 'cosines')} of 1",
    )


def _joined(models: Models, count: int, width: int) -> tuple[Bags, Bools, Labels]:
    """About so many statements' bags, their mask and their labels. The activations are kept."""
    model = CachedModel(models.checkpoint, DiskCache(models.folder / "activations"), Progress())
    statements = models.statements(count)
    encoded = [model.tokens.statement(each.text, each.object_span) for each in statements]
    needed = ceil(width / model.hidden_size)
    layers = [(model.n_layers - needed) // 2 + step for step in range(needed)]
    read = model.read([TokenRequest(each.ids, each.bag) for each in encoded], layers, "")
    parts = [read.bags(layer) for layer in layers]
    tokens = np.ascontiguousarray(np.hstack([part.tokens for part in parts])[:, :width])
    return (
        Bags(tokens, parts[0].index, parts[0].offsets),
        np.concatenate([each.mask for each in encoded]),
        np.array([each.label for each in statements]),
    )


def _liblinear(z: Floats, rows: HingeRows, ours: HingeFit) -> tuple[Floats, float]:
    """The weights and seconds of the loosest fit that comes within our tolerance of ours."""
    points = z[rows.index]

    def objective(weights: Floats, bias: float) -> float:
        losses = np.maximum(rows.margin - rows.sign * (points @ weights + bias), 0)
        return (weights @ weights + (bias / INTERCEPT_FEATURE) ** 2) / 2 + rows.cost @ losses

    reached = objective(ours.weights, ours.bias)
    svc = LinearSVC(
        loss="hinge", C=1, intercept_scaling=INTERCEPT_FEATURE, max_iter=100_000, random_state=0
    )
    for tolerance in 10.0 ** -np.arange(3, 9):
        fit = partial(svc.set_params(tol=tolerance).fit, points, rows.sign, sample_weight=rows.cost)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            _, seconds = timed(fit)
        excess = objective(svc.coef_[0], svc.intercept_[0]) / reached - 1
        if excess <= TOLERANCE:
            within(TOLERANCE, abs(excess), "objectives")
            return svc.coef_[0], seconds
    raise DisagreementError(f"LinearSVC's objective stays {excess:.1e} above ours.")
