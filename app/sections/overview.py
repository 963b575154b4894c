"""A run's headline results, in sentences. Which ones are told does not depend on their values."""

from collections.abc import Iterator
from dataclasses import dataclass

from probescope.app.names import (
    NOT_ESTIMABLE,
    Row,
    counted,
    interval,
    is_baseline,
    probe_name,
    probe_order,
    sourced_direction,
    without_rule_advice,
)
from probescope.app.sections import conflict_findings
from probescope.app.sections.section import MOST_TOLD, Sentence, shortened
from probescope.app.sections.steering import plain_verdict
from probescope.db import queries
from probescope.db.reader import Run
from probescope.pipelines.audit.record import stored_audits
from probescope.pipelines.audit.wording import headline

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
    sentences: list[Sentence]

    @property
    def answer(self) -> list[str]:
        return [sentence.text for sentence in self.sentences]


def findings(run: Run) -> list[Finding]:
    mcc = run.records("probe_metrics", metric="mcc", polarity="all", chosen=True, own_pooling=True)
    probes = sorted((r for r in mcc if not is_baseline(r)), key=lambda r: probe_order(r["probe"]))
    leading = [row for row in probes if row["probe"] == probes[0]["probe"]]
    steered = _strongest(run.records("steering_effects", representative=True, status="ok"))
    judged = _strongest(run.records("judgement_steering", status="ok"))
    asked = {
        "Can a probe read a statement's truth?": shortened(_quality(leading, mcc), "Probe quality"),
        "Does it work on other subjects?": shortened(_transfer(leading), "Generalisation"),
        "Correctness, or the model's own opinion?": conflict_findings.conflicts(run),
        "Does the model misjudge its answers?": (
            [] if _has_conflicts(run) else conflict_findings.counts(run)
        ),
        "Does the model use the direction?": [
            *shortened(map(_steering, steered), "Steering results"),
            *shortened(map(_judgement_steering, judged), "Robustness"),
        ],
    }
    return [Finding(question, told) for question, told in asked.items() if told]


def audit_finding(run: Run) -> Finding | None:
    """The verdicts of the run's first audit."""
    audits = stored_audits(run)
    if not audits:
        return None
    lines = headline(audits[0])
    if len(audits) > 1:
        lines.append(f"The run holds {counted(len(audits) - 1, 'other audit')}.")
    return Finding("What does the audited probe read?", [Sentence(" ".join(lines), {"Audit": {}})])


def missing_results(run: Run) -> list[dict[str, str]]:
    """What could not be estimated, where, and why."""
    short = () if _has_conflicts(run) else conflict_findings.short_samples(run)
    return [*short, *map(_refusal, queries.not_estimable(run))]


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


def _has_conflicts(run: Run) -> bool:
    return bool(run.records("conflict_auc", layer=None))


def _strongest(rows: list[Row]) -> list[Row]:
    """Those at the highest dose, by direction, with sAwMIL's first."""
    dose = max((row["dose"] for row in rows), default=None)
    return sorted(
        (row for row in rows if row["dose"] == dose),
        key=lambda row: (row["direction"] != "sawmil_true", row["direction"]),
    )


def _refusal(row: Row) -> dict[str, str]:
    what, subjects = _PARTS[row["part"]], row["subjects"]
    more = len(subjects) - MOST_TOLD
    if row["probe"]:
        what += f" ({probe_name(row['probe'])})"
    return {
        "What": what[0].upper() + what[1:] + (f", {row['rule']} rule" if row["rule"] else ""),
        "Where": "; ".join(subjects[:MOST_TOLD]) + (f"; and {more} more" if more > 0 else ""),
        "Why": (f"For {subjects[0]}: " if row["reasons"] > 1 else "")
        + without_rule_advice(row["reason"]),
    }


def _quality(leading: list[Row], mcc: list[Row]) -> Iterator[Sentence]:
    text_only = {
        row["dataset"]: row
        for row in mcc
        if row["probe"] == "char_ngrams" and row["dataset"] == row["target"]
    }
    for row in leading:
        if row["dataset"] == row["target"] and row["status"] == "ok":
            baseline = text_only.get(row["dataset"])
            yield Sentence(
                f"On {counted(row['n'], 'test statement')} of {row['dataset']}, "
                f"{probe_name(row['probe'])} at layer {row['layer']} agrees with the labels at an "
                f"MCC of {interval(row)}, where 1 is perfect."
                + f" The text alone, as character n-grams, gives {interval(baseline)}."
                * bool(baseline),
                {"Probe quality": {"dataset": row["dataset"], "probe": row["probe"]}},
            )


def _transfer(leading: list[Row]) -> Iterator[Sentence]:
    for row in leading:
        if row["dataset"] != row["target"] and row["status"] == "ok":
            yield Sentence(
                f"Trained on {row['dataset']}, {probe_name(row['probe'])} has an MCC of "
                f"{interval(row)} on {counted(row['n'], 'test statement')} of {row['target']}.",
                {
                    "Generalisation": {
                        "probe": row["probe"],
                        "cell": (row["dataset"], row["target"]),
                    }
                },
            )


def _steering(row: Row) -> Sentence:
    key = row["source"], row["direction"], row["rule"]
    return Sentence(
        f"Steering along {sourced_direction(*key)} at layer {row['layer']}, dose {row['dose']:g}, "
        f"moves the correct object's log-probability by {interval(row, 'beta3', digits=3)} against "
        f"random tokens, on {counted(row['n'], 'statement')} of {row['dataset']}. "
        f"{plain_verdict(row['null_p_value'], len(row['null_beta3']))}.",
        {"Steering results": {"dataset": row["dataset"], "direction": key}},
    )


def _judgement_steering(row: Row) -> Sentence:
    source, rule, nulls = row["source"], row["rule"], row["null_effects"]
    return Sentence(
        f"Steering an answer along {sourced_direction(source, row['direction'], rule)} at layer "
        f"{row['layer']}, dose {row['dose']:g}, moves the model's log-odds of calling it correct "
        f"by {interval(row, 'effect', digits=3)}, on {counted(row['n'], 'answer')}. "
        + (
            f"{plain_verdict(row['null_p_value'], len(nulls))}."
            if nulls
            else f"What random directions do is {NOT_ESTIMABLE}."
        ),
        {"Robustness": {"comparison": (source, source), "rule": rule}},
    )
