"""The papers' figures that are like a run's, with their source and how their method differs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import pandas as pd

from probescope.app.names import METRICS, STATISTICS, Row, probe_name
from probescope.app.sections.section import Notice
from probescope.db import queries
from probescope.db.reader import Run
from probescope.pipelines.core.settings import DataSource
from probescope.pipelines.core.study import stored_study
from probescope.pipelines.data.named_sets import TABLES

_TAU = 0.7
_BY_KIND = {"numeric": "Math", "name": "Movies"}
_QUESTIONS = {"movies": "Movies", "mmlu": "MMLU", "truthfulqa": "TruthfulQA"}
_STATEMENTS = {
    "cities": "City Locations",
    "medical": "Medical Indications",
    "words": "Word Definitions",
}
_CONFLICTS = (
    "Grey lines are published figures for {pairs}, of “Diagnosing Correctness Probes under "
    "Self-Judgement Confounding”, from its result tables (Yilong-Lu/Diagnosing_Correctness, MIT "
    "licence). {likeness} The paper has its own prompts, reads "
    "every layer in bfloat16, and keeps a Yes or No of probability 0.7 or more. {method}"
)
_METHODS = {
    "held out": "It deals questions into folds once, and its intervals do not refit directions.",
    "transfer": "Its intervals are percentiles of resamples that refit the directions.",
}
_PROBES = (
    "Hollow grey points are published figures, one for each of up to 16 models at its best layer: "
    "Table {table} of Savcisens and Eliassi-Rad, “The Trilemma of Truth in Large Language Models”. "
    "{likeness} The paper picks that layer on test rows, which flatters it, has its own splits, "
    "and gives chat models a chat format."
)


@dataclass(frozen=True)
class Figures:
    """What a paper has to set beside a view. With no `marks`, the `notices` say why."""

    marks: Sequence[Row] = ()  # with `statistic`, `depth`, `value`, `series` and `published`
    lines: Sequence[Row] = ()  # one summary each, with `name`, `value`, `low` and `high`
    caption: str = ""
    notices: Sequence[Notice] = ()


@cache
def figures(name: str) -> list[Row]:
    """The rows of a shipped table, with None for an empty cell."""
    table = pd.read_csv(TABLES / f"paper_{name}.csv")
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    return [{str(column): cell for column, cell in row.items()} for row in rows]


def paper_metric(probe: str) -> str:
    """The paper's SVM is its one probe that never abstains."""
    return "mcc" if probe == "svm" else "mcc_accepted"


def counterparts(run: Run, source: str, target: str) -> tuple[list[tuple[str, str]], str]:
    """The paper's pairs of domains for the same experiment and kinds of question, and how alike."""
    study = stored_study(run)
    kinds = {r["name"]: r["kind"] for r in queries.data_sizes(run) if r["unit"] == "question"}
    first, second = (_BY_KIND.get(kinds.get(name, "")) for name in (source, target))
    same = {name: _QUESTIONS.get(_data(study.questions, name)) for name in (source, target)}
    sources = [first] if first else list(_BY_KIND.values())
    if kinds.get(target) == "choice":
        own = same[target]
        pairs = list(product(sources, [own] if own else ["MMLU", "TruthfulQA"]))
    elif source == target:
        pairs = [(name, name) for name in sources]
    elif first and second and first != second:
        pairs = [(first, second)]
    else:
        pairs = [("Math", "Movies"), ("Movies", "Math")]
    if len(pairs) > 1:
        return pairs, "None of its pairs has the same kinds of question, so each is shown."
    said = [
        f"{ours} stands in for {theirs}"
        for ours, theirs in dict(zip((source, target), pairs[0], strict=True)).items()
        if same[ours] != theirs
    ]
    if said:
        return pairs, f"Here {' and '.join(said)}: other questions, with the same kind of answer."
    return pairs, "This run draws on the same sets of questions."


def conflicts(
    runs: Sequence[Run], pair: tuple[str, str], rule: str, statistics: Sequence[str]
) -> Figures:
    """The first paper's curves. The first of the runs says what kind each domain is."""
    pairs, likeness = counterparts(runs[0], *pair)
    rows = [
        row | {"published": " → ".join(dict.fromkeys((row["source"], row["target"])))}
        for row in figures("conflicts")
        if (row["source"], row["target"]) in pairs and row["statistic"] in statistics
    ]
    if not rows:
        names = " or ".join(STATISTICS[name] for name in statistics)
        return Figures(notices=[Notice(f"The paper has no like curve for: {names}.")])
    marks = [
        {name: row[name] for name in ("statistic", "source", "target", "published")}
        | {"series": f"{row['model']} (published)", "rule": "absolute", "layer": layer}
        | {"depth": layer / (len(values) - 1), "value": float(value)}
        for row in rows
        for values in [row["layers"].split()]
        for layer, value in enumerate(values)
    ]
    lines = [
        {name: cell for name, cell in row.items() if name != "layers"}
        | {"name": f"{row['model']}, {row['published']} (published)"}
        for row in rows
    ]
    method = "Its window figures here are our means of its curves."
    if rows[0]["low"] is not None:
        method = _METHODS["held out" if pair[0] == pair[1] else "transfer"]
    shown = " and ".join(dict.fromkeys(row["published"] for row in rows))
    caption = _CONFLICTS.format(pairs=shown, likeness=likeness, method=method)
    unlike = []
    if rule != "absolute":
        unlike.append("the relative rule only ranks answers")
    elif other := [run.name for run in runs if stored_study(run).self_judgement.tau != _TAU]:
        unlike.append(f"{', '.join(other)} used another threshold")
    text = "These are not the same quantity: the paper uses the absolute rule at 0.7, and {}."
    return Figures(marks, lines, caption, [Notice(text.format(why), "warning") for why in unlike])


def like_dataset(run: Run, dataset: str) -> str | None:
    """The second paper's set that has the same statements, or the same recipe."""
    return _STATEMENTS.get(_data(stored_study(run).statements, dataset).removeprefix("trilemma-"))


def probes(runs: Sequence[Run], dataset: str, probe: str, metric: str) -> Figures:
    """The second paper's figures for a probe as it was trained, within one dataset."""
    pooling = "bag" if probe == "sawmil" else "last_token"
    rows = [r for r in figures("probes") if (r["probe"], r["pooling"]) == (probe, pooling)]
    if not rows:
        return Figures(notices=[Notice(f"The paper has no figures for: {probe_name(probe)}.")])
    if metric != paper_metric(probe):
        wanted = METRICS[paper_metric(probe)]
        return Figures(notices=[Notice(f"The paper's figures for this probe are of: {wanted}.")])
    likeness = f"It has no dataset like {dataset}, so all three of its own are shown."
    if theirs := like_dataset(runs[0], dataset):
        rows = [row for row in rows if row["dataset"] == theirs]
        likeness = f"Its {theirs} has other statements than {dataset}, made by a like recipe."
        if _data(stored_study(runs[0]).statements, dataset).startswith("trilemma-"):
            likeness = f"Its {theirs} is the set that {dataset} is drawn from."
    marks = [
        row
        | {"metric": metric, "series": f"{row['dataset']} (published)"}
        | {"published": f"{row['model']}, {row['type']}; Table {row['table']}"}
        for row in rows
    ]
    text = "The paper's probes ignore nothing, unlike those of {}."
    erased = [run.name for run in runs if stored_study(run).veracity.ignore]
    return Figures(
        marks,
        caption=_PROBES.format(table=rows[0]["table"], likeness=likeness),
        notices=[Notice(text.format(", ".join(erased)), "warning")] if erased else [],
    )


def _data(sources: Sequence[DataSource], name: str) -> str:
    """What a set was read from. Its name may be anything that the user chose."""
    return next((source.data for source in sources if source.set_name == name), "")
