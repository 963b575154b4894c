"""The stage that repeats the window estimate under each control."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

from probescope.pipelines.analyses.self_judgement import adjustments, null_controls
from probescope.pipelines.analyses.self_judgement.estimates import Analysis, Measure, estimate
from probescope.pipelines.analyses.self_judgement.experiments import over_target, over_window
from probescope.pipelines.analyses.self_judgement.quadrants import (
    RULES,
    Rule,
    main_sample,
    single_row_sample,
)
from probescope.pipelines.analyses.self_judgement.samples import Sample, main_samples
from probescope.pipelines.analyses.self_judgement.transfers import Transfer, transfers
from probescope.pipelines.core.context import Context, Tables
from probescope.pipelines.core.study import Control

_SWEEP = {"absolute": (0.5, 0.6, 0.7, 0.8), "relative": (0.5, 0.4, 0.35, 0.25)}

_ON_MAIN_SAMPLE: dict[Control, Callable[[Transfer], Measure]] = {
    "source_fixed_effects": adjustments.source_fixed_effects,
    "target_fixed_effects": adjustments.target_fixed_effects,
    "residualised": adjustments.residualised,
    "letter_effects": partial(adjustments.residualised, letters=True),
    "length_matched": adjustments.matched_on_length,
    "shuffled_labels": null_controls.shuffled_labels,
    "random_directions": null_controls.random_directions,
}


def control_tables(context: Context) -> Tables:
    rows = [
        row
        for rule in RULES
        for title, analyses in _passes(context, rule)
        for row in estimate(context, analyses, f"{title}, {rule} rule")
    ]
    return {"conflict_estimates": pd.DataFrame(rows)}


def _passes(context: Context, rule: Rule) -> Iterator[tuple[str, list[Analysis]]]:
    """Analyses that use the same rows go through the layers together."""
    controls = context.study.self_judgement.controls
    samples = main_samples(context, rule)
    yield "Controls", list(_on_main_sample(transfers(samples, samples), controls))
    if "xy_labels" in controls:
        pairs = transfers(samples, [_relabelled(sample) for sample in samples])
        yield "X/Y labels", [Analysis(pair, "xy_labels", over_target) for pair in pairs]
    if "threshold_sweep" in controls:
        for threshold in _SWEEP[rule]:
            swept = [_swept(sample, threshold) for sample in samples]
            yield f"Threshold {threshold}", _again("threshold_sweep", swept)
    if "second_draw" in controls:
        yield "Second draw", _again("second_draw", main_samples(context, rule, draw=1))


def _on_main_sample(pairs: list[Transfer], controls: tuple[Control, ...]) -> Iterator[Analysis]:
    for control, prepare in _ON_MAIN_SAMPLE.items():
        for pair in pairs if control in controls else ():
            if control == "target_fixed_effects":
                yield Analysis(pair, control, prepare, adjustments.FIXED_EFFECT_STATISTICS)
            elif _applies(control, pair):
                yield Analysis(pair, control, prepare)


def _applies(control: Control, transfer: Transfer) -> bool:
    if control == "letter_effects":
        return transfer.target.answers.kind == "choice"
    # Out-of-fold scores vary more by chance than any one direction's, so this null would be narrow.
    return not (control == "random_directions" and transfer.held_out)


def _again(control: Control, samples: list[Sample]) -> list[Analysis]:
    return [Analysis(pair, control, over_window) for pair in transfers(samples, samples)]


def _swept(sample: Sample, threshold: float) -> Sample:
    letters = single_row_sample(sample.answers, sample.rule, threshold)
    return Sample(sample.context, sample.answers, letters, sample.rule, threshold)


def _relabelled(sample: Sample) -> Sample:
    """The same rule, on the X/Y log-odds. An answer that has none is left out."""
    answers, settings = sample.answers, sample.context.study.self_judgement
    log_odds = answers.xy_log_odds
    if log_odds is None:
        log_odds = np.full(len(answers.correct), np.nan)
    asked_again = replace(answers, log_odds=log_odds, p_judge=expit(log_odds))
    letters = main_sample(asked_again, sample.rule, settings)
    return Sample(sample.context, asked_again, letters, sample.rule, sample.threshold)
