"""What a run is, and the detail behind the `summary` of what it found."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from operator import itemgetter

from probescope.app.names import (
    Row,
    is_baseline,
    probe_name,
    probe_order,
    sourced_direction,
    stage_name,
)
from probescope.app.sections import conflict_findings, summary
from probescope.app.sections.section import (
    MOST_TOLD,
    Notice,
    Section,
    Sentence,
    TextTable,
    estimate,
    grouped,
    shortened,
)
from probescope.app.sections.steering import JUDGEMENTS, verdict
from probescope.app.serving import for_owner
from probescope.db import queries
from probescope.db.reader import Run
from probescope.pipelines import EXAMPLE_RUN
from probescope.pipelines.analyses.audit.results import stored_audits
from probescope.pipelines.analyses.audit.wording import headline
from probescope.probes.estimate import SPECIFIC_P
from probescope.wording import NOT_ESTIMABLE, counted, duration

HOW_TO_READ = (
    "Square brackets hold 95% intervals, unless marked 99%. An AUC of 0.5 is chance, as is an MCC "
    "of 0."
)
_EXAMPLE = (
    "This is the example run that comes with probescope, made by “make example”. Its rows are from "
    "SVAMP, WebQuestions, TruthfulQA and the Trilemma paper's statements, which the package's "
    "CREDITS.md credits. The WebQuestions grades are model-labelled. Make your own run with "
    "“probescope run”."
)
_EARLIER_RELEASE = (
    "An earlier release computed all or part of this run. Several kinds of interval, some "
    "estimates and the audit's rule have changed since, so its numbers and verdicts may differ "
    "from today's. The changelog lists each change."
)
_RECOMPUTE = " To compute it anew, repeat its command with --replace."
_PARTS = {
    "probes": "MCC",
    "conflicts": "conflict AUC",
    "controls": "some controls",
    "judgements": "judgement steering",
    "steering": "steering",
}
_KINDS = {"numeric": "numeric answers", "name": "names as answers", "choice": "forced choice"}


def opening(run: Run) -> str:
    """What a newcomer needs before the answers."""
    model = run.info.model_name
    subject = f"The run “{run.name}” {f'is on {model}' if model else 'has no model'}"
    if run.info.arrays:
        subject = f"The run “{run.name}” is on activations stored in {model}"
    if run.path == EXAMPLE_RUN:
        subject = f"This is the example run, on {model}"
    return (
        "A truth probe reads a language model's inner activity, along one direction, to tell true "
        f"from false. {subject}{', computed by an earlier release' * bool(run.outdated_stages)}. "
        "Brackets, lines and bands are 95% intervals."
    )


def about(run: Run) -> Section:
    """The run's name, model and date, and what to know before reading it."""
    notices = [Notice(_EXAMPLE)] if run.path == EXAMPLE_RUN else []
    notices += (
        [Notice(_EARLIER_RELEASE + for_owner(_RECOMPUTE), "warning")] if run.outdated_stages else []
    )
    model = run.info.model_name or "a table of answers, with no model"
    caption = f"Run {run.name}, on {model}. Begun {run.info.created_at:%d %B %Y, %H:%M} UTC."
    return Section(notices=notices, caption=caption)


def findings(run: Run) -> list[Section]:
    """The detail behind the `summary`, with a link from each sentence to its evidence."""
    return _findings(run, run.version)


@lru_cache(maxsize=64)
def _findings(run: Run, _version: object) -> list[Section]:
    mcc = run.records("probe_metrics", metric="mcc", polarity="all", chosen=True, own_pooling=True)
    probes = sorted((r for r in mcc if not is_baseline(r)), key=lambda r: probe_order(r["probe"]))
    leading = [row for row in probes if row["probe"] == probes[0]["probe"]]
    steered = _strongest(run.records("steering_effects", representative=True, status="ok"))
    judged = _strongest(run.records("judgement_steering", status="ok"))
    asked = {
        "What does the audited probe read?": _audited(run),
        f"Can a probe read a {queries.row_noun(run)}'s truth?": shortened(
            _quality(run, leading, mcc), "Probe quality"
        ),
        "Does it work on other subjects?": shortened(_transfer(run, leading), "Generalisation"),
        "Correctness, or the model's own judgement?": conflict_findings.conflicts(run),
        "Does the model misjudge its answers?": (
            [] if _has_conflicts(run) else conflict_findings.counts(run)
        ),
        "Does the model use the direction?": [
            *shortened(map(_steering, steered), "Steering results"),
            *_largest_specific(steered),
            *shortened(map(_judgement_steering, judged), "Robustness"),
        ],
    }
    return [Section(question, sentences=told) for question, told in asked.items() if told]


def missing_results(run: Run) -> Section:
    """What could not be estimated, where, and why."""
    short = () if _has_conflicts(run) else conflict_findings.short_samples(run)
    lines = [*short, *map(_refusal, queries.not_estimable(run))]
    return (
        Section("What could not be estimated", table=TextTable(lines, lines))
        if lines
        else Section()
    )


def data(run: Run) -> Section:
    """The size of each dataset and domain."""
    lines = [
        {
            "Name": name,
            "Size": counted(sum(row["n"] for row in rows), unit),
            "Kind": ", ".join(_KINDS.get(r["kind"]) or f"{r['n']:,} {r['kind']}" for r in rows),
        }
        for (name, unit), rows in grouped(queries.data_sizes(run), "name", "unit").items()
    ]
    return Section("Data", table=TextTable(lines)) if lines else Section()


def model(run: Run) -> Section:
    """Its name, shape and revision."""
    info = run.info
    if info.model_name is None:
        return Section()
    if info.arrays:
        depth = f"{info.depth} layers" if info.depth else "unknown depth"
        return Section(
            "Stored activations",
            sentences=[Sentence(info.model_name)],
            caption=f"Width {info.hidden_size}, in {info.dtype}, from a model of {depth}. "
            f"Digest {info.model_revision}.",
        )
    return Section(
        "Model",
        sentences=[Sentence(info.model_name)],
        caption=f"{info.n_layers} layers, counted from 0, of width {info.hidden_size}; "
        f"{info.dtype} on {info.device}. Revision {info.model_revision}.",
    )


def stages(run: Run) -> Section:
    """How long each took."""
    lines = [
        {
            "Stage": stage_name(row),
            "State": "not yet" if row["seconds"] is None else f"done in {duration(row['seconds'])}",
        }
        for row in sorted(run.records("stages"), key=itemgetter("position"))
    ]
    caption = "Time on the clock. Work that was already in the cache took none."
    return Section("Stages", table=TextTable(lines), caption=caption)


def stages_to_come(run: Run) -> str:
    """The names of those that are not yet published, or nothing."""
    waiting = sorted(run.records("stages", seconds=None), key=itemgetter("position"))
    return "; ".join(map(stage_name, waiting))


def notes(run: Run) -> Section:
    """What a reader should know about how each dataset or domain was treated."""
    lines = [
        {"Data": source, "Notes": " ".join(row["note"] for row in own)}
        for source, own in grouped(run.records("notes"), "source").items()
    ]
    return Section("Notes", table=TextTable(lines)) if lines else Section()


def _audited(run: Run) -> list[Sentence]:
    """The verdicts of the first audit that the summary does not have."""
    above = [section.view["audit"] for section in summary.own_audits(run)]
    if not (audits := [each for each in stored_audits(run) if each.name not in above]):
        return []
    first, *rest = headline(audits[0])
    told = shortened(
        [Sentence(first, {"Audit": {"audit": audits[0].name}}), *map(Sentence, rest)], "Audit"
    )
    others = f"The run holds {counted(len(audits) - 1, 'other audit')}."
    return [*told, Sentence(others)] if len(audits) > 1 else told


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
        "Why": (f"For {subjects[0]}: " if row["reasons"] > 1 else "") + row["reason"],
    }


def _quality(run: Run, leading: list[Row], mcc: list[Row]) -> Iterator[Sentence]:
    text_only = {
        row["dataset"]: row
        for row in mcc
        if row["probe"] == "char_ngrams" and row["dataset"] == row["target"]
    }
    for row in leading:
        if row["dataset"] == row["target"] and row["status"] == "ok":
            compared = ""
            if baseline := text_only.get(row["dataset"]):
                compared = f" The text alone, as character n-grams, gives {estimate(baseline)}."
            yield Sentence(
                f"On {_tested(run, row)} of {row['dataset']}, "
                f"{probe_name(row['probe'])} at layer {row['layer']} agrees with the labels at an "
                f"MCC of {estimate(row)}, where 1 is perfect.{compared}",
                {"Probe quality": {"dataset": row["dataset"], "probe": row["probe"]}},
            )


def _transfer(run: Run, leading: list[Row]) -> Iterator[Sentence]:
    for row in leading:
        if row["dataset"] != row["target"] and row["status"] == "ok":
            selection = {"probe": row["probe"], "cell": (row["dataset"], row["target"])}
            yield Sentence(
                f"Trained on {row['dataset']}, {probe_name(row['probe'])} has an MCC of "
                f"{estimate(row)} on {_tested(run, row)} of {row['target']}.",
                {"Generalisation": selection},
            )


def _tested(run: Run, row: Row) -> str:
    return counted(row["n"], f"test {queries.row_noun(run, row['target'])}")


def _steering(row: Row) -> Sentence:
    key = row["source"], row["direction"], row["rule"]
    return Sentence(
        f"Steering along {sourced_direction(*key)} at layer {row['layer']}, dose {row['dose']:g}, "
        f"moves the correct object's log-probability by {estimate(row, 'beta3', digits=3)} against "
        f"random tokens, on {counted(row['n'], 'statement')} of {row['dataset']}. "
        f"{verdict(row['null_p_value'], len(row['null_beta3']), plainly=True)}.",
        {"Steering results": {"dataset": row["dataset"], "direction": key}},
    )


def _largest_specific(rows: list[Row]) -> list[Sentence]:
    """The one result that is told for its value, and says so."""
    specific = [row for row in rows if row["null_p_value"] <= SPECIFIC_P]
    largest = max(specific, key=lambda row: abs(row["beta3"]), default=None)
    if largest is None or largest in rows[:MOST_TOLD]:
        return []
    said = _steering(largest)
    lead = f"Of those {len(rows):,}, this is the largest that beats random directions."
    return [replace(said, text=f"{lead} {said.text}")]


def _judgement_steering(row: Row) -> Sentence:
    source, rule, nulls = row["source"], row["rule"], row["null_effects"]
    return Sentence(
        f"Steering an answer along {sourced_direction(source, row['direction'], rule)} at layer "
        f"{row['layer']}, dose {row['dose']:g}, moves the model's log-odds of calling it correct "
        f"by {estimate(row, 'effect', digits=3)}, on {counted(row['n'], 'answer')}. "
        + (
            f"{verdict(row['null_p_value'], len(nulls), plainly=True)}."
            if nulls
            else f"What random directions do is {NOT_ESTIMABLE}."
        ),
        {"Robustness": {"comparison": (source, source), "rule": rule, "show": JUDGEMENTS}},
    )
