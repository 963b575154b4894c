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
    "source_fixed_effects": "Fitted within questions",
    "target_fixed_effects": "Scored within questions",
    "residualised": "Likelihood and length out (residualised)",
    "letter_effects": "Option's letter out too",
    "length_matched": "Length matched",
    "xy_labels": "X and Y for Yes and No",
    "second_draw": "Another draw of answers",
    "threshold_sweep": "Threshold sweep",
    "shuffled_labels": "Null: shuffled labels",
    "random_directions": "Null: random directions",
}
# Plain words lead, and the papers' symbols follow in brackets.
DIRECTIONS = {
    "W_meta": "Judgement direction",
    "W_truth": "Correctness direction",
    "W_mix": "Ordinary truth direction",
    "W_oc": "Right-minus-wrong direction",
}
STATISTICS = {
    "mix_c_over_b": "Ordinary truth direction (W_mix: C over B)",
    "oc_c_over_b": "Right minus wrong (W_oc: C over B)",
    "meta_sj": "Reading the judgement (W_meta → SJ)",
    "truth_oc": "Reading correctness (W_truth → OC)",
    "delta_cb": "Judgement's lead (ΔCB)",
    "delta_fe": "Judgement's lead within questions (ΔFE)",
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
_SAID = SIDES | {"absolute": ("it says right", "it says wrong")}


def probe_name(probe: str) -> str:
    """Such as "Mean difference"."""
    return PROBE_NAMES.get(probe) or probe.replace("_", " ").capitalize()


def probe_order(probe: str) -> int:
    """Its place in menus and tables. Unknown probes come last."""
    return [*PROBE_NAMES, probe].index(probe)


def is_baseline(row: Row) -> bool:
    """Of a row with `probe` and `layer`: it reads no activations, or never saw real labels."""
    return row["layer"] is None or row["probe"] == "shuffled_labels"


def plain_direction(direction: str) -> str:
    """Such as "Judgement direction (W_meta)", or "sAwMIL is-true"."""
    plain = DIRECTIONS.get(direction)
    return f"{plain} ({direction})" if plain else direction_name(direction)


def sourced_direction(source: str, direction: str, rule: str | None) -> str:
    """Such as "Judgement direction (W_meta, maths, relative rule)"."""
    details = (direction in DIRECTIONS and direction, source, rule and f"{rule} rule")
    name = DIRECTIONS.get(direction) or direction_name(direction)
    return f"{name} ({', '.join(detail for detail in details if detail)})"


def stage_name(stage: Row) -> str:
    """Of a row of `stages`. An audit's key holds the stored name of its direction."""
    kind, _, subject = stage["stage"].partition(":")
    return (
        f"Audit of {direction_name(subject)}"
        if kind == "audit" and subject
        else str(stage["title"])
    )


def quadrant_meaning(letter: str, rule: str) -> str:
    """Such as "right, but it says wrong"."""
    grade, link = "right" if letter in "AB" else "wrong", "but" if letter in "BC" else "and"
    return f"{grade}, {link} {_SAID[rule][letter in 'BD']}"


def quadrant_name(letter: str, rule: str) -> str:
    """Such as "Right, but it says wrong (B)"."""
    return f"{quadrant_meaning(letter, rule).capitalize()} ({letter})"


def spelt(value: object) -> str:
    """A menu's option as a link holds it."""
    if isinstance(value, tuple):
        return "~".join(spelt(part) for part in value if part not in (None, ""))
    return str(value).lower() if isinstance(value, bool) else str(value)


def wrapped(name: str, width: int = 30) -> str:
    """Broken into lines, for a chart's axis."""
    return textwrap.fill(name, width)
