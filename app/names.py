"""Stored names and numbers as readers see them. An unknown name is shown as it is stored."""

import re
import textwrap
from collections.abc import Iterable
from typing import Any, TypeAlias

from probescope.pipelines.display_names import PROBE_NAMES, direction_name
from probescope.pipelines.self_judgement.samples import MIN_ROWS

Row: TypeAlias = dict[str, Any]

EARLIER_RELEASE = (
    "An earlier release computed this run. Its held-out AUC intervals are too narrow, and the "
    "changelog lists what else has changed since. “probescope run --replace” computes it anew."
)
NOT_ESTIMABLE = "not estimable"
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
_RULE_ADVICE = re.compile(r"(?::|, or) use the relative rule(?=\.)")
_EXTRA_DIGITS = 2


def without_rule_advice(reason: str) -> str:
    """For a reader who is already shown the relative rule."""
    return _RULE_ADVICE.sub("", reason)


def shortage(cells: Iterable[Row]) -> str | None:
    """Why these four quadrants support no estimate, if they do not."""
    short = [f"{row['quadrant']} has {row['n']}" for row in cells if row["n"] < MIN_ROWS]
    return f"Each quadrant needs {MIN_ROWS} answers, and {', '.join(short)}." if short else None


def probe_name(probe: str) -> str:
    return PROBE_NAMES.get(probe) or probe.replace("_", " ").capitalize()


def is_baseline(row: Row) -> bool:
    """Of a row with `probe` and `layer`: it reads no activations, or never saw real labels."""
    return row["layer"] is None or row["probe"] == "shuffled_labels"


def probe_order(probe: str) -> int:
    return [*PROBE_NAMES, probe].index(probe)


def sourced_direction(source: str, direction: str, rule: str | None) -> str:
    return f"{direction_name(direction)} ({source}{f', {rule} rule' if rule else ''})"


def stage_name(title: str) -> str:
    opening, found, direction = title.partition("Audit of ")
    return found + direction_name(direction) if found and not opening else title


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
    digits = _shared_digits((low, high), digits)
    return f"{number(low, digits)} to {number(high, digits)}"


def interval(row: Row | None, value: str = "value", prefix: str = "", digits: int = 2) -> str:
    """`prefix` begins the names of the interval's two columns."""
    if row is None or row[value] is None:
        return NOT_ESTIMABLE
    low, high = row[f"{prefix}low"], row[f"{prefix}high"]
    digits = _shared_digits((row[value], low, high), digits)
    return f"{number(row[value], digits)} {bracketed(span(low, high, digits))}"


def _shared_digits(values: Iterable[float | None], digits: int) -> int:
    """As many decimals for all as the smallest needs to show its sign, within reason."""
    smallest = min((abs(value) for value in values if value and abs(value) > 1e-9), default=1)
    enough = (n for n in range(digits, digits + _EXTRA_DIGITS + 1) if round(smallest, n))
    return next(enough, digits)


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
