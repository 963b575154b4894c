"""Runs side by side on relative depth, with what keeps their numbers from meaning the same."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter, itemgetter

import pandas as pd

from probescope.app.charts.curves import curves
from probescope.app.names import METRICS, SIDES, STATISTICS, Row, probe_name
from probescope.app.sections.section import (
    Chart,
    Notice,
    Section,
    TextTable,
    chance,
    estimate,
    measured,
    refusals,
)
from probescope.db import queries
from probescope.db.reader import Run
from probescope.pipelines.core.study import stored_study

POSITIVE = {
    "meta_sj": "Positive is C, incorrect but {endorsed}: above 0.5 follows the model's opinion.",
    "truth_oc": "Positive is B, correct but {rejected}: above 0.5 follows correctness.",
    "delta_cb": "Above 0, the model's opinion is easier to read than correctness.",
    "mix_c_over_b": "Positive is C, incorrect but {endorsed}: above 0.5 follows opinion.",
    "oc_c_over_b": "Positive is C, incorrect but {endorsed}: above 0.5 follows opinion.",
}


def gathered(runs: Sequence[Run], view: str, **equals: object) -> list[Row]:
    """Every run's rows of a view, with their `depth`, and the file's name as `run`."""
    return [
        row | {"run": run.name, "depth": None if row["layer"] is None else row["layer"] / last}
        for run in runs
        for last in [max((run.info.n_layers or 0) - 1, 1)]
        for row in run.records(view, **equals)
    ]


def models(runs: Sequence[Run]) -> Section:
    """A line for each run."""
    lines = []
    for run in runs:
        info = run.info
        model: Row = {"Model": "none", "Layers": "", "Precision": ""}
        if info.model:
            model = {"Model": info.model_name, "Layers": info.depth or "", "Precision": info.dtype}
        lines.append({"Run": run.name} | model | {"Seed": stored_study(run).seed})
    return Section(table=TextTable(lines))


def quality(
    runs: Sequence[Run], hues: dict[str, str], dataset: str, probe: str, metric: str
) -> Section:
    """One probe on one dataset's test statements. `hues` has each run's colour."""
    key = {"dataset": dataset, "target": dataset, "probe": probe, "metric": metric}
    rows = gathered(runs, "probe_metrics", **key, polarity="all", own_pooling=True)
    runs, notices = _having(runs, rows, f"{probe_name(probe)} on {dataset}")
    notices += _contents(runs, "test statements", lambda r: queries.statements_digest(r, dataset))
    notices += _setting(runs, "how statements are put to the model", "veracity.format")
    notices += _setting(runs, "what the splits keep apart", "veracity.split")
    notices += [
        Notice(
            f"The depth of the model behind {run.name} is unknown, so its last stored layer is "
            "drawn as 100% deep. Run it again with --depth.",
            "warning",
        )
        for run in runs
        if run.info.depth is None
    ]
    if metric == "mcc_accepted":
        notices += _setting(runs, "alpha", "veracity.alpha")
    if not (known := measured(rows)):
        return Section(notices=notices, refusals=refusals(rows, itemgetter("run")))
    best = [row for row in rows if row["chosen"]]
    lines = [
        {
            "Run": row["run"],
            "Chosen layer": f"{row['layer']} ({row['depth']:.0%} deep)",
            "Statements": f"{row['n']:,}",
            METRICS[metric]: estimate(row),
        }
        for row in best
    ]
    lowest = min(0.0, *(row["low"] for row in known))
    return Section(
        notices=notices,
        charts=[_curves(rows, hues, METRICS[metric], lowest, "chance")],
        caption=f"{probe_name(probe)} on each run's test statements of {dataset}, with 95% bands. "
        "A ring marks the layer chosen without them. In the AUC, true is the positive class.",
        table=TextTable(lines, best),
        refusals=refusals(rows, itemgetter("run")),
    )


def conflicts(
    runs: Sequence[Run], hues: dict[str, str], pair: tuple[str, str], rule: str, statistic: str
) -> Section:
    """One statistic of one source and target. `hues` has each run's colour."""
    key = {"source": pair[0], "target": pair[1], "rule": rule, "statistic": statistic}
    rows = gathered(runs, "conflict_auc", **key)
    runs, notices = _having(runs, rows, " → ".join(pair))
    for domain in dict.fromkeys(pair):
        digest = partial(queries.questions_digest, domain=domain)
        notices += _contents(runs, f"questions of {domain}", digest)
    threshold = "tau" if rule == "absolute" else "share"
    notices += _setting(runs, f"the threshold of the {rule} rule", f"self_judgement.{threshold}")
    notices += _contents(
        runs, "judging prompts", lambda run: stored_study(run).self_judgement.judge_prompt
    )
    charts, caption = [], ""
    if measured(by_layer := [row for row in rows if row["layer"] is not None]):
        if statistic == "delta_cb":
            charts = [_curves(by_layer, hues, STATISTICS[statistic], -1, "no difference")]
        else:
            charts = [_curves(by_layer, hues, f"{STATISTICS[statistic]}, AUC", 0, "chance")]
        endorsed, rejected = SIDES[rule]
        caption = (
            f"{rule.capitalize()} rule, with 95% bands. "
            f"{POSITIVE[statistic].format(endorsed=endorsed, rejected=rejected)} Each model gave "
            "and judged its own answers, so the conflicts differ from one model to the next."
        )
    windows = [row for row in rows if row["layer"] is None]
    lines = [
        {"Run": row["run"], "Conflicts": f"{row['n']:,}", "From 40% to 80% deep": estimate(row)}
        for row in windows
    ]
    table, refused = TextTable(lines, windows), refusals(rows, itemgetter("run"))
    return Section(notices=notices, charts=charts, caption=caption, table=table, refusals=refused)


def _curves(
    rows: Sequence[Row], hues: dict[str, str], title: str, lowest: float, reference: str
) -> Chart:
    table = pd.DataFrame(rows).assign(series=[row["run"] for row in rows])
    hues = {name: hue for name, hue in hues.items() if name in set(table["series"])}
    line = {reference: chance(rows[0])}
    draw = partial(curves, colours=hues, title=title, domain=(lowest, 1), references=line)
    return Chart(table, draw, rows)


def _having(runs: Sequence[Run], rows: Sequence[Row], what: str) -> tuple[list[Run], list[Notice]]:
    names = {row["run"] for row in rows}
    lacking = ", ".join(run.name for run in runs if run.name not in names)
    notices = [Notice(f"Not shown, having no {what}: {lacking}.")] if lacking else []
    return [run for run in runs if run.name in names], notices


def _contents(runs: Sequence[Run], what: str, read: Callable[[Run], object]) -> Iterator[Notice]:
    if len(groups := _groups(runs, read)) > 1:
        names = " against ".join(groups.values())
        yield Notice(f"These runs have different {what}: {names}.", "warning")


def _setting(runs: Sequence[Run], what: str, setting: str) -> Iterator[Notice]:
    if len(groups := _groups(runs, lambda run: attrgetter(setting)(stored_study(run)))) > 1:
        values = "; ".join(f"{value} in {names}" for value, names in groups.items())
        yield Notice(f"These runs differ in {what}: {values}.", "warning")


def _groups(runs: Sequence[Run], read: Callable[[Run], object]) -> dict[object, str]:
    groups: dict[object, list[str]] = {}
    for run in runs:
        groups.setdefault(read(run), []).append(run.name)
    return {value: ", ".join(names) for value, names in groups.items()}
