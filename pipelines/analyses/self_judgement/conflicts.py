"""The stage that fits the four directions and tests them where OC and SJ conflict."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.self_judgement.experiments import (
    Outcome,
    main_experiments,
    run_experiments,
)
from probescope.pipelines.analyses.self_judgement.quadrants import RULES, Rule
from probescope.pipelines.analyses.self_judgement.samples import Sample, main_samples
from probescope.pipelines.analyses.self_judgement.transfers import (
    AtLayer,
    LayerActivations,
    Transfer,
    transfers,
)
from probescope.pipelines.core.context import Context, Tables
from probescope.probes.arrays import Floats
from probescope.probes.contrasts import DIRECTIONS
from probescope.probes.nulls import unit

Row: TypeAlias = dict[str, Any]


def conflict_tables(context: Context) -> Tables:
    """Each direction, its scores on every main sample, and the experiments on them."""
    estimates: list[Row] = []
    peaks: list[Row] = []
    directions: list[Row] = []
    scores: list[pd.DataFrame] = []
    for rule in RULES:
        samples = main_samples(context, rule)
        pairs = transfers(samples, samples)
        experiments = [each for transfer in pairs for each in main_experiments(transfer)]
        outcomes = run_experiments(context, experiments, f"Conflicts, {rule} rule")
        estimates += [outcome.row() for outcome in outcomes]
        peaks += _peak(rule, outcomes)

        scorers = {transfer: _scorers(transfer) for transfer in pairs if len(transfer.target.rows)}
        scored: dict[Transfer, list[dict[str, Floats]]] = {t: [] for t in scorers if scorers[t]}
        for number in context.progress.track(context.layers, f"Directions, {rule} rule"):
            layer = LayerActivations(number)
            directions += [row for sample in samples for row in _directions(sample, layer)]
            for transfer, by_layer in scored.items():
                by_layer.append({name: at(layer)[0] for name, at in scorers[transfer].items()})
        scores += [_score_rows(context, transfer, scored[transfer]) for transfer in scored]
    return {
        "conflict_estimates": pd.DataFrame(estimates),
        "peak_layers": pd.DataFrame(peaks),
        "directions": pd.DataFrame(directions),
        "answer_scores": pd.concat(scores, ignore_index=True) if scores else pd.DataFrame(),
    }


def _directions(sample: Sample, layer: LayerActivations) -> Iterator[Row]:
    names = [name for name, cells in DIRECTIONS.items() if not sample.why_too_few(cells)]
    if sample.answers.kind == "choice" or not names:
        return
    vectors = sample.contrasts(names) @ layer[sample].deviations
    for name, vector in zip(names, vectors, strict=True):
        if 0 < np.linalg.norm(vector) < np.inf:
            yield {
                "source": sample.domain,
                "direction": name,
                "rule": sample.rule,
                "layer": layer.number,
                "readout": vector,
                "steer": unit(vector),
            }


def _scorers(transfer: Transfer) -> dict[str, AtLayer]:
    """By column of `answer_scores`. Why a direction is missing is told in its estimates."""
    scorers, every_row = {}, np.arange(len(transfer.target.rows))
    for name in DIRECTIONS:
        with suppress(NotEstimableError):
            transfer.require([name], target_cells="")
            scorers[name.lower()] = transfer.scores(transfer.means([name]), every_row)
    return scorers


def _score_rows(
    context: Context, transfer: Transfer, by_layer: Sequence[dict[str, Floats]]
) -> pd.DataFrame:
    target = transfer.target
    rows = np.tile(target.rows, len(by_layer))
    return pd.DataFrame(
        {
            "source": transfer.source.domain,
            "target": target.domain,
            "rule": target.rule,
            "layer": np.repeat(np.array(context.layers, np.int32), len(target.rows)),
            "question_id": pd.array(target.answers.question_id, dtype="str").take(rows),
            "sample": target.answers.sample[rows].astype(np.int32),
        }
        | {
            column: np.concatenate([scores[column] for scores in by_layer], dtype=np.float32)
            for column in by_layer[0]
        }
    )


def _peak(rule: Rule, outcomes: Sequence[Outcome]) -> list[Row]:
    """Over the pairs of domains between which the transfer is estimable both ways."""
    deltas = [
        (each.experiment.transfer.samples, each.layer, each.estimate.value)
        for each in outcomes
        if each.statistic == "delta_cb" and each.estimate.estimable and each.layer is not None
    ]
    crossings = {(source, target) for (source, target), _, _ in deltas if source is not target}
    mutual = [(layer, delta) for samples, layer, delta in deltas if samples[::-1] in crossings]
    if not mutual:
        return []
    means = pd.DataFrame(mutual, columns=["layer", "delta"]).groupby("layer")["delta"].mean()
    return [{"rule": rule, "layer": means.idxmax(), "delta_cb": means.max()}]
