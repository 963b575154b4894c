"""A run's headline results, in sentences. Which ones are told does not depend on their values."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from probescope.app.steering_wording import plain_verdict
from probescope.app.wording import (
    NOT_ESTIMABLE,
    Row,
    counted,
    interval,
    is_baseline,
    probe_name,
    probe_order,
    sourced_direction,
    without_paths,
)
from probescope.db import queries
from probescope.db.reader import Run
from probescope.pipelines.audit.record import stored_audits
from probescope.pipelines.audit.wording import headline

Selection: TypeAlias = dict[str, object]  # a page's menus, as a link names them
Told: TypeAlias = tuple[str, Selection]

_MOST_TOLD = 4
_PARTS = {
    "probes": "MCC",
    "conflicts": "conflict AUC",
    "controls": "some controls",
    "judgements": "judgement steering",
    "steering": "steering",
}
_KINDS = {"numeric": "numeric answers", "name": "names as answers", "choice": "forced choice"}


@dataclass(frozen=True)
class Finding:
    question: str
    answer: list[str]
    page: str  # where the evidence is
    selections: list[Selection]  # where on that page, for each sentence


def findings(run: Run) -> list[Finding]:
    mcc = run.records("probe_metrics", metric="mcc", polarity="all", chosen=True, own_pooling=True)
    probes = sorted((r for r in mcc if not is_baseline(r)), key=lambda r: probe_order(r["probe"]))
    leading = [row for row in probes if row["probe"] == probes[0]["probe"]]
    windows = run.records("conflict_auc", layer=None)
    steered = run.records("steering_effects", representative=True, status="ok")
    strongest = max((row["dose"] for row in steered), default=None)
    steered = [row for row in steered if row["dose"] == strongest]
    steered.sort(key=lambda row: (row["direction"] != "sawmil_true", row["direction"]))
    asked: dict[str, tuple[str, Iterable[Told]]] = {
        "Probe quality": ("Can a probe read a statement's truth?", _quality(leading, mcc)),
        "Generalisation": ("Does it work on other subjects?", _transfer(leading)),
        "Conflict AUC": ("Correctness, or the model's own opinion?", _conflicts(windows)),
        "Quadrant counts": (
            "Does the model misjudge its answers?",
            () if windows else _counts(run),
        ),
        "Steering results": ("Does the model use the direction?", map(_steering, steered)),
    }
    return [
        Finding(question, [text for text, _ in told], page, [selection for _, selection in told])
        for page, (question, sentences) in asked.items()
        if (told := _shortened(list(sentences)))
    ]


def audit_finding(run: Run) -> Finding | None:
    """The verdicts of the run's first audit."""
    audits = stored_audits(run)
    if not audits:
        return None
    lines = headline(audits[0])
    if len(audits) > 1:
        lines.append(f"The run holds {counted(len(audits) - 1, 'other audit')}.")
    return Finding("What does the audited probe read?", lines, "Audit", [{} for _ in lines])


def missing_results(run: Run) -> list[dict[str, str]]:
    """What could not be estimated, where, and why."""
    return [_refusal(row) for row in queries.not_estimable(run)]


def data_sizes(run: Run) -> list[dict[str, str]]:
    sizes: dict[tuple[str, str], list[Row]] = {}
    for row in queries.data_sizes(run):
        sizes.setdefault((row["name"], row["unit"]), []).append(row)
    return [
        {
            "Name": name,
            "Size": counted(sum(row["n"] for row in rows), unit),
            "Kind": ", ".join(_KINDS.get(r["kind"]) or f"{r['n']:,} {r['kind']}" for r in rows),
        }
        for (name, unit), rows in sizes.items()
    ]


def _refusal(row: Row) -> dict[str, str]:
    what, subjects = _PARTS[row["part"]], row["subjects"]
    more = len(subjects) - _MOST_TOLD
    if row["probe"]:
        what += f" ({probe_name(row['probe'])})"
    return {
        "What": what[0].upper() + what[1:] + (f", {row['rule']} rule" if row["rule"] else ""),
        "Where": "; ".join(subjects[:_MOST_TOLD]) + (f"; and {more} more" if more > 0 else ""),
        "Why": without_paths(row["reason"])
        + (" The dashboard gives the other reasons." if row["reasons"] > 1 else ""),
    }


def _quality(leading: list[Row], mcc: list[Row]) -> Iterator[Told]:
    text_only = {
        row["dataset"]: row
        for row in mcc
        if row["probe"] == "char_ngrams" and row["dataset"] == row["target"]
    }
    for row in leading:
        if row["dataset"] == row["target"] and row["status"] == "ok":
            baseline = text_only.get(row["dataset"])
            yield (
                f"On {counted(row['n'], 'test statement')} of {row['dataset']}, "
                f"{probe_name(row['probe'])} at layer {row['layer']} agrees with the labels at an "
                f"MCC of {interval(row)}, where 1 is perfect."
                + f" The text alone, as character n-grams, gives {interval(baseline)}."
                * bool(baseline),
                {"dataset": row["dataset"], "probe": row["probe"]},
            )


def _transfer(leading: list[Row]) -> Iterator[Told]:
    for row in leading:
        if row["dataset"] != row["target"] and row["status"] == "ok":
            yield (
                f"Trained on {row['dataset']}, {probe_name(row['probe'])} has an MCC of "
                f"{interval(row)} on {counted(row['n'], 'test statement')} of {row['target']}.",
                {"probe": row["probe"], "cell": (row["dataset"], row["target"])},
            )


def _conflicts(windows: list[Row]) -> Iterator[Told]:
    found = {(r["source"], r["target"], r["rule"], r["statistic"]): r for r in windows}
    pairs = dict.fromkeys((row["source"], row["target"]) for row in windows)
    for source, target in sorted(pairs, key=lambda pair: pair[0] != pair[1]):
        for rule in ("absolute", "relative"):
            meta, truth, delta = (
                found.get((source, target, rule, name))
                for name in ("meta_sj", "truth_oc", "delta_cb")
            )
            if delta and delta["status"] == "ok":
                place = f"Within {source}" if source == target else f"From {source} to {target}"
                yield (
                    f"{place}, on {counted(delta['n'], 'answer')} whose grade and self-judgement "
                    f"disagree ({rule} rule), the opinion direction "
                    f"{_sides_with(meta, 'the judgement', 'the grade')}, and the correctness "
                    f"direction {_sides_with(truth, 'the grade', 'the judgement')}.",
                    {"comparison": (source, target), "rule": rule},
                )
                break


def _sides_with(row: Row | None, own: str, other: str) -> str:
    """A side is named only when the whole interval lies on it."""
    if row is None or row["status"] != "ok":
        return f"is {NOT_ESTIMABLE}"
    side = own if row["low"] > 0.5 else other if row["high"] < 0.5 else None
    return f"{f'follows {side}' if side else 'cannot be told from chance'} (AUC {interval(row)})"


def _counts(run: Run) -> Iterator[Told]:
    cells: dict[str, dict[str, int]] = {}
    for row in run.records("quadrant_counts", rule="absolute"):
        cells.setdefault(row["domain"], {})[row["quadrant"]] = row["n"]
    for domain, n in cells.items():
        yield (
            f"Of {counted(sum(n.values()), 'answer')} in {domain} that pass the absolute rule, "
            f"{n['B']:,} are correct but judged incorrect, and {n['C']:,} the reverse.",
            {"domain": domain, "rule": "absolute"},
        )


def _steering(row: Row) -> Told:
    along = sourced_direction(row["source"], row["direction"], row["rule"])
    return (
        f"Steering along {along} at layer {row['layer']}, dose {row['dose']:g}, moves the correct "
        f"object's log-probability by {interval(row, 'beta3', digits=3)} against random tokens, on "
        f"{counted(row['n'], 'statement')} of {row['dataset']}. "
        f"{plain_verdict(row['null_p_value'], len(row['null_beta3']))}.",
        {"dataset": row["dataset"], "direction": (row["source"], row["direction"], row["rule"])},
    )


def _shortened(told: list[Told]) -> list[Told]:
    left = len(told) - _MOST_TOLD
    return [*told[:_MOST_TOLD], (f"And {left} more.", {})] if left > 0 else told
