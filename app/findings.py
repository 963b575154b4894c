"""A run's headline results, in sentences. Which ones are told does not depend on their values."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from probescope.app.steering_wording import verdict
from probescope.app.wording import (
    Row,
    counted,
    interval,
    is_baseline,
    probe_name,
    probe_order,
    sourced_direction,
)
from probescope.db.reader import Run

_MOST_TOLD = 4


@dataclass(frozen=True)
class Finding:
    question: str
    answer: list[str]
    page: str  # where the evidence is


def findings(run: Run) -> list[Finding]:
    mcc = run.records("probe_metrics", metric="mcc", polarity="all", chosen=True, own_pooling=True)
    probes = sorted((r for r in mcc if not is_baseline(r)), key=lambda r: probe_order(r["probe"]))
    leading = [row for row in probes if row["probe"] == probes[0]["probe"]]
    windows = run.records("conflict_auc", layer=None)
    steered = run.records("steering_effects", representative=True, status="ok")
    strongest = max((row["dose"] for row in steered), default=None)
    steered = [row for row in steered if row["dose"] == strongest]
    steered.sort(key=lambda row: (row["direction"] != "sawmil_true", row["direction"]))
    asked: dict[str, tuple[str, Iterable[str]]] = {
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
        Finding(question, _shortened(answer), page)
        for page, (question, sentences) in asked.items()
        if (answer := list(sentences))
    ]


def _quality(leading: list[Row], mcc: list[Row]) -> Iterator[str]:
    text_only = {
        row["dataset"]: row
        for row in mcc
        if row["probe"] == "char_ngrams" and row["dataset"] == row["target"]
    }
    for row in leading:
        if row["dataset"] == row["target"] and row["status"] == "ok":
            baseline = text_only.get(row["dataset"])
            yield (
                f"On {row['dataset']}, {probe_name(row['probe'])} at layer {row['layer']} reaches "
                f"an MCC of {interval(row)} on {counted(row['n'], 'test statement')} (1 is "
                "perfect, 0 is chance)."
                + (f" Character n-grams of the text give {interval(baseline)}." if baseline else "")
            )


def _transfer(leading: list[Row]) -> Iterator[str]:
    for row in leading:
        if row["dataset"] != row["target"] and row["status"] == "ok":
            yield (
                f"Trained on {row['dataset']}, {probe_name(row['probe'])} has an MCC of "
                f"{interval(row)} on {counted(row['n'], 'test statement')} of {row['target']}."
            )


def _conflicts(windows: list[Row]) -> Iterator[str]:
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
                    f"{place} ({counted(delta['n'], 'conflict')}, {rule} rule), the opinion "
                    f"direction follows the model's judgement with an AUC of {interval(meta)}, and "
                    f"the correctness direction follows the grade with {interval(truth)}; chance "
                    "is 0.5."
                )
                break


def _counts(run: Run) -> Iterator[str]:
    cells: dict[str, dict[str, int]] = {}
    for row in run.records("quadrant_counts", rule="absolute"):
        cells.setdefault(row["domain"], {})[row["quadrant"]] = row["n"]
    for domain, n in cells.items():
        yield (
            f"Of {counted(sum(n.values()), 'answer')} in {domain} that pass the absolute rule, "
            f"{n['B']:,} are correct but judged incorrect, and {n['C']:,} the reverse."
        )


def _steering(row: Row) -> str:
    along = sourced_direction(row["source"], row["direction"], row["rule"])
    return (
        f"{along} at layer {row['layer']}, dose {row['dose']:g}, moves the correct object by "
        f"{interval(row, 'beta3', digits=3)} nats against random tokens, on "
        f"{counted(row['n'], 'statement')} of {row['dataset']}: "
        f"{verdict(row['null_p_value'], len(row['null_beta3']))}."
    )


def _shortened(sentences: list[str]) -> list[str]:
    left = len(sentences) - _MOST_TOLD
    return sentences[:_MOST_TOLD] + ([f"And {left} more on the page."] if left > 0 else [])
