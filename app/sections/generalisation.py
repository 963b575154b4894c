"""Whether a probe trained on one dataset works on another. Its `rows` are of `probe_metrics`."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter

import pandas as pd

from probescope.app.charts.matrix import matrix
from probescope.app.names import METRICS, Row, probe_name, probe_order, spelt, wrapped
from probescope.app.sections.section import (
    Chart,
    Section,
    Sentence,
    chance,
    crossed,
    estimate,
    measured,
    refusals,
)
from probescope.db.reader import Run
from probescope.pipelines.core.estimate_rows import stored_estimate
from probescope.wording import NOT_ESTIMABLE, counted, number, span

SIGNED = ("mcc", "mcc_accepted", "weighted_mcc", "mcc_abstain_as_neither")
SHARES = ("auc_true_false", "acceptance", "coverage")


def transferred(run: Run) -> list[Row]:
    """Every estimate at the chosen layers of the probes that were tested on another dataset."""
    rows = run.records("probe_metrics", chosen=True, polarity="all")
    probes = {row["probe"] for row in rows if row["dataset"] != row["target"]}
    rows = [row for row in rows if row["probe"] in probes]
    return sorted(rows, key=lambda row: (probe_order(row["probe"]), row["dataset"], row["target"]))


def transfer_name(row: Row) -> str:
    """The dataset that it was trained on, and the one that it was tested on."""
    return f"{row['dataset']} → {row['target']}"


def carried_over(rows: Sequence[Row]) -> Section:
    """A verdict and a sentence on the transfers among the `rows` of one probe and metric."""
    moved = [row for row in measured(rows) if row["dataset"] != row["target"]]
    if not moved or moved[0]["metric"] not in (*SIGNED, "auc_true_false"):
        return Section()
    above = sum(stored_estimate(row).side_of(chance(row)) > 0 for row in moved)
    verdict = f"Above chance in {above} of {counted(len(moved), 'transfer')}."
    moved.sort(key=itemgetter("value"))
    ends = dict.fromkeys(f"{estimate(r)} ({transfer_name(r)})" for r in (moved[0], moved[-1]))
    text = (
        f"On data that it was not trained on, {probe_name(moved[0]['probe'])} scores "
        f"{'from ' * (len(ends) > 1)}{' to '.join(ends)}, where {chance(moved[0]):g} is chance and "
        "1 is perfect."
    )
    return Section("Does it work on other subjects?", sentences=[Sentence(verdict), Sentence(text)])


def one_probe(rows: Sequence[Row]) -> Section:
    """A matrix, from the `rows` of one probe, pooling and metric."""
    title = "Trained on one, tested on another"
    if not measured(rows):
        return Section(title, refusals=refusals(rows, transfer_name))
    table = pd.DataFrame(
        {
            "row": wrapped(row["dataset"], 12)
            + ("" if row["layer"] is None else f"\nlayer {row['layer']}"),
            "column": wrapped(row["target"], 12),
            "value": row["value"],
            "text": _cell(row),
            "pick": spelt((row["dataset"], row["target"])),
        }
        for row in rows
    )
    draw = partial(
        matrix,
        title=METRICS[rows[0]["metric"]],
        signed=rows[0]["metric"] in SIGNED,
        row_title="Trained on",
        column_title="Tested on",
        row_height=84,
    )
    return Section(
        title,
        charts=[Chart(table, draw, rows)],
        caption="Each cell gives the estimate, its 95% interval and its test rows. MCC is 1 when "
        "perfect and 0 at chance. AUC is 0.5 at chance, with true as the positive class.",
        refusals=refusals(rows, transfer_name),
    )


def every_probe(rows: Sequence[Row], metric: str) -> Section:
    """A table of one metric, from the `transferred` rows."""
    rows = [row for row in rows if row["metric"] == metric and row["own_pooling"]]
    return Section(
        "Every probe",
        table=crossed(rows, lambda r: {"Probe": probe_name(r["probe"])}, transfer_name),
        caption=f"{METRICS[metric]}, with 95% intervals, for a probe trained on one dataset and "
        "tested, unchanged and at its chosen layer, on another. Each is scored as it was trained."
        + _sizes(rows),
        refusals=refusals(rows, lambda row: probe_name(row["probe"])),
    )


def _sizes(rows: Sequence[Row]) -> str:
    """Only MCC counts every test statement."""
    sizes = {row["target"]: row["n"] for row in measured(rows) if row["metric"] == "mcc"}
    listed = ", ".join(f"{n:,} of {name}" for name, n in sizes.items())
    return listed and f" Test rows: {listed}."


def _cell(row: Row) -> str:
    if row["status"] != "ok":
        return NOT_ESTIMABLE
    bounds = span(row["low"], row["high"], null=chance(row))
    return f"{number(row['value'])}\n[{bounds}]\n{counted(row['n'], 'row')}"
