"""Stored names and numbers as readers see them. An unknown name is shown as it is stored."""

import re
import textwrap
from pathlib import PureWindowsPath
from typing import Any, TypeAlias

Row: TypeAlias = dict[str, Any]

NOT_ESTIMABLE = "not estimable"
_PROBES = {
    "sawmil": "sAwMIL",
    "svm": "SVM",
    "mean_difference": "Mean difference",
    "ttpd": "TTPD",
    "supervised_pca": "Supervised PCA",
    "logistic": "Logistic regression",
    "zero_shot_original": "Zero-shot",
    "zero_shot_true_false": "Zero-shot, true/false",
    "zero_shot_shuffled": "Zero-shot, shuffled",
    "char_ngrams": "Character n-grams",
    "length": "Text length",
    "shuffled_labels": "Shuffled labels",
}
POOLINGS = {"last_token": "last token", "bag": "whole bag", "text": "text"}
METRICS = {
    "mcc": "MCC, no abstention",
    "mcc_accepted": "MCC on accepted rows",
    "acceptance": "Share of rows accepted",
    "weighted_mcc": "W-MCC (MCC times acceptance)",
    "mcc_abstain_as_neither": "MCC, abstention read as neither",
    "auc_true_false": "AUC, true over false",
    "auc_neither": "AUC, neither over the rest",
    "coverage": "Coverage",
    "set_size": "Mean set size",
    "confident_neither": "Neither statements called true or false",
    "confident_prefix": "Prefix tokens called true or false",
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
# From a root, through folders whose names may hold spaces, up to the last name.
_FOLDERS = re.compile(
    r"(?<![\w:/\\.~<\])-])(?:~|\.{1,2}|[A-Za-z]:)?[/\\]+"
    r"(?:[^\s/\\]*[^\s/\\.,:;](?: [^\s/\\.,:;~]+){0,3}[/\\]+)+"
)


def without_paths(message: str) -> str:
    """Every path in a message, cut down to its last name."""
    return _FOLDERS.sub("", message)


def model_name(model: str) -> str:
    """A hub's `owner/name` stays whole. Of a folder or file, only its last name is shown."""
    return model if re.fullmatch(r"\w[\w.-]*/[\w.-]+", model) else PureWindowsPath(model).name


def probe_name(probe: str) -> str:
    return _PROBES.get(probe) or probe.replace("_", " ").capitalize()


def is_baseline(row: Row) -> bool:
    """Of a row with `probe` and `layer`: it reads no activations, or never saw real labels."""
    return row["layer"] is None or row["probe"] == "shuffled_labels"


def probe_order(probe: str) -> int:
    return [*_PROBES, probe].index(probe)


def direction_name(direction: str) -> str:
    probe, _, head = direction.rpartition("_")
    if probe in _PROBES:
        return f"{_PROBES[probe]} is-{head}"
    return direction if direction.startswith("W_") else probe_name(direction)


def sourced_direction(source: str, direction: str, rule: str | None) -> str:
    return f"{direction_name(direction)} ({source}{f', {rule} rule' if rule else ''})"


def quadrant_name(letter: str, rule: str) -> str:
    return (
        f"{letter}: {'correct' if letter in 'AB' else 'incorrect'}, {SIDES[rule][letter in 'BD']}"
    )


def number(value: float | None, digits: int = 2) -> str:
    """Two significant digits of a value that would otherwise round to nothing."""
    if value is None:
        return NOT_ESTIMABLE
    text = f"{value:.{digits}f}"
    if float(text) == 0:
        text = f"{value:.2g}" if abs(value) > 1e-9 else f"{0:.{digits}f}"
    return text.replace("-", "\N{MINUS SIGN}")


def span(low: float | None, high: float | None, digits: int = 2) -> str:
    if low is None or high is None:
        return "no interval"
    return f"{number(low, digits)} to {number(high, digits)}"


def interval(row: Row | None, value: str = "value", prefix: str = "", digits: int = 2) -> str:
    """`prefix` begins the names of the interval's two columns."""
    if row is None or row[value] is None:
        return NOT_ESTIMABLE
    bounds = span(row[f"{prefix}low"], row[f"{prefix}high"], digits)
    return f"{number(row[value], digits)} {bracketed(bounds)}"


def bracketed(bounds: str) -> str:
    return f"[{bounds}]".replace(" ", "\N{NO-BREAK SPACE}")


def p_value(value: float | None) -> str:
    if value is None:
        return NOT_ESTIMABLE
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    return f"{max(seconds, 1):.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"


def wrapped(name: str, width: int = 30) -> str:
    return textwrap.fill(name, width)
