"""Stored names as readers see them. An unknown name is shown as it is stored."""

import textwrap
from typing import Any, TypeAlias

from probescope.pipelines.core.probe import PROBE_NAMES, direction_name

Row: TypeAlias = dict[str, Any]  # of a table or view of a run file

POOLINGS = {
    "last_token": "last token",
    "bag": "whole bag",
    "mean": "mean of tokens",
    "attention": "attention",
    "text": "text",
}
METRICS = {
    "mcc": "MCC, no abstention",
    "mcc_accepted": "MCC on accepted rows",
    "acceptance": "Share of rows accepted",
    "weighted_mcc": "W-MCC (MCC times acceptance)",
    "mcc_abstain_as_neither": "MCC, abstention read as neither",
    "auc_true_false": "AUC, true over false",
    "auc_neither": "AUC, neither over the rest",
    "recall": "Recall at 1% false positives",
    "brier": "Brier score",
    "coverage": "Coverage",
    "set_size": "Mean set size",
}
CONTROLS = {
    "none": "No control",
    "source_fixed_effects": "Source fixed effects",
    "target_fixed_effects": "Target fixed effects",
    "residualised": "Residualised",
    "letter_effects": "Letter effects",
    "length_matched": "Length matched",
    "xy_labels": "X/Y labels",
    "second_draw": "Second draw",
    "threshold_sweep": "Threshold sweep",
    "shuffled_labels": "Null: shuffled labels",
    "random_directions": "Null: random directions",
}
STATISTICS = {
    "mix_c_over_b": "W_mix: C over B",
    "oc_c_over_b": "W_oc: C over B",
    "meta_sj": "W_meta → SJ",
    "truth_oc": "W_truth → OC",
    "delta_cb": "ΔCB",
    "delta_fe": "ΔFE",
    "meta_sj_coefficient": "W_meta: SJ coefficient",
    "truth_oc_coefficient": "W_truth: OC coefficient",
    "meta_sj_minus_oc": "W_meta: SJ minus OC",
    "truth_sj_minus_oc": "W_truth: SJ minus OC",
}
# What SJ = 1 and SJ = 0 mean under each rule.
SIDES = {
    "absolute": ("judged correct", "judged incorrect"),
    "relative": ("more endorsed", "less endorsed"),
}


def probe_name(probe: str) -> str:
    """Such as "Mean difference"."""
    return PROBE_NAMES.get(probe) or probe.replace("_", " ").capitalize()


def probe_order(probe: str) -> int:
    """Its place in menus and tables. Unknown probes come last."""
    return [*PROBE_NAMES, probe].index(probe)


def is_baseline(row: Row) -> bool:
    """Of a row with `probe` and `layer`: it reads no activations, or never saw real labels."""
    return row["layer"] is None or row["probe"] == "shuffled_labels"


def sourced_direction(source: str, direction: str, rule: str | None) -> str:
    """Such as "W_meta (maths, relative rule)"."""
    return f"{direction_name(direction)} ({source}{f', {rule} rule' if rule else ''})"


def stage_name(stage: Row) -> str:
    """Of a row of `stages`. An audit's key holds the stored name of its direction."""
    kind, _, subject = stage["stage"].partition(":")
    return (
        f"Audit of {direction_name(subject)}"
        if kind == "audit" and subject
        else str(stage["title"])
    )


def quadrant_meaning(letter: str, rule: str) -> str:
    """Such as "correct, less endorsed"."""
    return f"{'correct' if letter in 'AB' else 'incorrect'}, {SIDES[rule][letter in 'BD']}"


def quadrant_name(letter: str, rule: str) -> str:
    """Its letter, and then its meaning."""
    return f"{letter}: {quadrant_meaning(letter, rule)}"


def spelt(value: object) -> str:
    """A menu's option as a link holds it."""
    if isinstance(value, tuple):
        return "~".join(spelt(part) for part in value if part is not None)
    return str(value).lower() if isinstance(value, bool) else str(value)


def wrapped(name: str, width: int = 30) -> str:
    """Broken into lines, for a chart's axis."""
    return textwrap.fill(name, width)
