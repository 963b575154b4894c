"""Runs side by side on relative depth, and beside the papers' figures."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter

import pandas as pd

from probescope.app.charts.curves import curves
from probescope.app.charts.published import beside_published
from probescope.app.charts.style import RUNS
from probescope.app.names import METRICS, STATISTICS, Row, probe_name, quadrant_meaning
from probescope.app.sections import differences, published
from probescope.app.sections.published import Figures
from probescope.app.sections.section import (
    Chart,
    Notice,
    Section,
    TextTable,
    chance,
    crossed,
    estimate,
    measured,
    refusals,
)
from probescope.app.serving import for_owner
from probescope.db.reader import Run
from probescope.pipelines.analyses.opinion import noun, standings
from probescope.pipelines.core.study import stored_study

BOTH = "both"  # in place of one statistic: those of W_meta and W_truth
_TAKES_SIDES = (
    "Above an AUC of 0.5, answers that are {C} score higher: it follows the model's {noun}."
)
POSITIVE = {
    BOTH: "Above an AUC of 0.5, each direction reads what it was fitted to: W_meta the model's "
    "{noun}, and W_truth correctness.",
    "meta_sj": _TAKES_SIDES,
    "truth_oc": "Above an AUC of 0.5, answers that are {B} score higher: it follows correctness.",
    "delta_cb": "Above 0, the model's {noun} is easier to read than correctness.",
    "mix_c_over_b": _TAKES_SIDES,
    "oc_c_over_b": _TAKES_SIDES,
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
    runs: Sequence[Run],
    hues: dict[str, str],
    dataset: str,
    probe: str,
    metric: str,
    *,
    papers: bool = False,
) -> Section:
    """One probe on one dataset's test statements. `hues` has each run's colour."""
    key = {"dataset": dataset, "target": dataset, "probe": probe, "metric": metric}
    rows = gathered(runs, "probe_metrics", **key, polarity="all", own_pooling=True)
    runs, notices = _having(runs, rows, f"{probe_name(probe)} on {dataset}")
    notices += differences.warning(runs, ["veracity", ("statements", dataset)])
    refused = refusals(rows, itemgetter("run"))
    if not (known := measured(rows)):
        return Section(notices=notices, refusals=refused)
    theirs = published.probes(runs, dataset, probe, metric) if papers else Figures()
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
    lowest = min(0.0, *(row["low"] for row in known), *(row["value"] for row in theirs.marks))
    return Section(
        notices=[*notices, *theirs.notices],
        charts=[_curves(rows, theirs.marks, hues, METRICS[metric], lowest)],
        caption=f"How well {probe_name(probe)} reads each run's test statements of {dataset}, with "
        f"95% bands. A ring marks the layer chosen without them. {theirs.caption}".strip(),
        table=TextTable(lines, best),
        refusals=refused,
    )


def conflicts(
    runs: Sequence[Run],
    hues: dict[str, str],
    pair: tuple[str, str],
    rule: str,
    statistic: str,
    *,
    papers: bool = False,
) -> Section:
    """A statistic of one source and target, or `BOTH`. `hues` has each run's colour."""
    names = ("meta_sj", "truth_oc") if statistic == BOTH else (statistic,)
    key = {"source": pair[0], "target": pair[1], "rule": rule}
    rows = [row for name in names for row in gathered(runs, "conflict_auc", **key, statistic=name)]
    runs, notices = _having(runs, rows, " → ".join(pair))
    notices += differences.warning(runs, ["self_judgement", *(("questions", d) for d in pair)])
    charts, caption, theirs = [], "", Figures()
    if measured(by_layer := [row for row in rows if row["layer"] is not None]):
        theirs = published.conflicts(runs, pair, rule, names) if papers else theirs
        for name in dict.fromkeys(row["statistic"] for row in measured(by_layer)):
            own, marks = (
                [r for r in of if r["statistic"] == name] for of in (by_layer, theirs.marks)
            )
            lowest = -1 if name == "delta_cb" else 0
            charts.append(_curves(own, marks, hues, STATISTICS[name], lowest))
        found = [each for run in runs for each in standings(run, rule).values()]
        words = {letter: quadrant_meaning(letter, rule) for letter in "BC"}
        words["noun"] = noun(each for each in found if each.domain in pair)
        caption = (
            f"{POSITIVE[statistic].format(**words)} Each model gave and judged its own answers. "
            f"{rule.capitalize()} rule, with 95% bands. {theirs.caption}".strip()
        )
    windows = [row | {"name": row["run"]} for row in rows if row["layer"] is None]
    table = crossed(
        [*windows, *theirs.lines],
        lambda row: {"Run": row["name"], "Conflicts": f"{row['n']:,}" if "n" in row else ""},
        lambda row: f"{STATISTICS[row['statistic']]}, from 40% to 80% deep",
    )
    return Section(
        notices=[*notices, *theirs.notices],
        charts=charts,
        caption=caption,
        table=table,
        refusals=refusals(rows, itemgetter("run")),
    )


def conflicts_beside_paper(run: Run, key: Row, statistic: str = BOTH) -> Section:
    """One run's `source`, `target` and `rule`, with the first paper's four models."""
    pair, hues = (key["source"], key["target"]), {run.name: RUNS[0]}
    shown = conflicts([run], hues, pair, key["rule"], statistic, papers=True)
    return replace(shown, title="Beside the published curves")


def probe_beside_paper(run: Run, dataset: str, probe: str) -> Section:
    """One run's probe, with the second paper's models."""
    metric, hues = published.paper_metric(probe), {run.name: RUNS[0]}
    shown = quality([run], hues, dataset, probe, metric, papers=True)
    return replace(shown, title="Beside the published figures")


def _curves(
    rows: Sequence[Row], marks: Sequence[Row], hues: dict[str, str], title: str, lowest: float
) -> Chart:
    own = [row | {"series": row["run"]} for row in rows]
    hues = {name: hue for name, hue in hues.items() if any(row["run"] == name for row in rows)}
    statistic = rows[0].get("statistic")
    line = {"no difference" if statistic == "delta_cb" else "chance": chance(rows[0])}
    options: Row = {"colours": hues, "title": title, "domain": (lowest, 1), "references": line}
    if not marks:
        return Chart(pd.DataFrame(own), partial(curves, **options), rows)
    draw = partial(beside_published, **options, joined=statistic is not None)
    return Chart(pd.DataFrame([*own, *marks]), draw)


def _having(runs: Sequence[Run], rows: Sequence[Row], what: str) -> tuple[list[Run], list[Notice]]:
    """The runs that have these rows, with a word on the others and on any of unknown depth."""
    names = {row["run"] for row in rows}
    lacking = ", ".join(run.name for run in runs if run.name not in names)
    notices = [Notice(f"Not shown, having no {what}: {lacking}.")] if lacking else []
    runs = [run for run in runs if run.name in names]
    notices += [
        Notice(
            f"The depth of the model behind {run.name} is unknown, so its last stored layer is "
            "drawn as 100% deep." + for_owner(" Run it again with --depth."),
            "warning",
        )
        for run in runs
        if run.info.depth is None
    ]
    return runs, notices
