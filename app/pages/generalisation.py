"""Whether a probe trained on one dataset works on another."""

from collections.abc import Sequence
from functools import partial

import pandas as pd
import streamlit as st

from probescope.app.charts.matrix import matrix
from probescope.app.names import (
    METRICS,
    NOT_ESTIMABLE,
    POOLINGS,
    Row,
    counted,
    interval,
    number,
    probe_name,
    probe_order,
    span,
    wrapped,
)
from probescope.app.sections import evidence, glossary
from probescope.app.widgets import elements as ui
from probescope.app.widgets import links
from probescope.app.widgets import rows as listing
from probescope.db.reader import Run
from probescope.pipelines.study import stored_study

_SIGNED = ("mcc", "mcc_accepted", "weighted_mcc", "mcc_abstain_as_neither")
_SHARES = ("auc_true_false", "acceptance", "coverage")


def show(run: Run) -> None:
    ui.paragraph(
        "A probe of truth should work on subjects that it never saw. Each probe is trained on one "
        "dataset and tested, unchanged and at its chosen layer, on the test statements of another."
    )
    ui.glossary(glossary.PROBES)
    rows = run.records("probe_metrics", chosen=True, polarity="all")
    probes = sorted({r["probe"] for r in rows if r["dataset"] != r["target"]}, key=probe_order)
    if not probes:
        ui.absent(run, "transfer between datasets", "Run a study with two or more --statements.")
        return
    first, second, third = st.columns(3)
    with first:
        probe = ui.choose("Probe", probes, probe_name, scope="transfer")
    with second:
        metric = ui.choose("Metric", _SIGNED + _SHARES, METRICS.__getitem__)
    rows = [row for row in rows if row["metric"] == metric and row["probe"] in probes]
    own = sorted((row for row in rows if row["probe"] == probe), key=lambda r: -r["own_pooling"])
    with third:
        poolings = (row["pooling"] for row in own)
        pooling = ui.choose("Scored on", poolings, lambda p: POOLINGS[p].capitalize(), scope=probe)
    ui.notice(
        "The conformal guarantee holds only on the dataset that a probe was calibrated on. Across "
        "datasets, coverage can be anything.",
    )
    _matrix(run, [row for row in own if row["pooling"] == pooling], metric)
    _every_probe([row for row in rows if row["own_pooling"]], metric)


def _matrix(run: Run, rows: Sequence[Row], metric: str) -> None:
    ui.heading("Trained on one, tested on another")
    rows = sorted(rows, key=lambda row: (row["dataset"], row["target"]))
    if cells := {(row["dataset"], row["target"]): row for row in rows if row["status"] == "ok"}:
        pick = ui.Pick("cell", {cell: _transfer(row) for cell, row in cells.items()})
        table = pd.DataFrame(
            {
                "row": wrapped(row["dataset"], 12)
                + ("" if row["layer"] is None else f"\nlayer {row['layer']}"),
                "column": wrapped(row["target"], 12),
                "value": row["value"],
                "text": _cell(row),
                "pick": links.spelt((row["dataset"], row["target"])),
                "picked": (row["dataset"], row["target"]) == pick.value,
            }
            for row in rows
        )
        drawing = partial(
            matrix,
            table,
            METRICS[metric],
            signed=metric in _SIGNED,
            row_title="Trained on",
            column_title="Tested on",
            row_height=84,
        )
        ui.chart(drawing, rows, pick=pick)
        ui.caption(
            "Each cell gives the estimate, its 95% interval and its test rows. MCC is 1 when "
            "perfect and 0 at chance. AUC is 0.5 at chance, with true as the positive class."
        )
        pick.menu("Cell whose statements are listed", "Click a cell to list its statements")
        if pick.value:
            _rows(run, cells[pick.value])
    ui.refusals(rows, _transfer)


def _rows(run: Run, cell: Row) -> None:
    metric = cell["metric"]
    alpha = None if metric in ("mcc", "auc_true_false") else stored_study(run).veracity.alpha
    rows = evidence.statements(run, cell, alpha)
    about = f"behind {_transfer(cell)}. {METRICS[metric]}: {interval(cell)}."
    listing.statements(run, rows, evidence.counted_by(metric, rows), about, cell, "cell")


def _every_probe(rows: Sequence[Row], metric: str) -> None:
    ui.heading("Every probe")
    found = {(row["probe"], _transfer(row)): row for row in rows}
    transfers = sorted({transfer for _, transfer in found})
    ui.table(
        [
            {"Probe": probe_name(probe)}
            | {transfer: interval(found.get((probe, transfer))) for transfer in transfers}
            for probe in sorted({probe for probe, _ in found}, key=probe_order)
        ],
        rows,
    )
    ui.caption(f"{METRICS[metric]}, with 95% intervals, scored as each probe was trained.")
    ui.refusals(rows, lambda row: probe_name(row["probe"]))


def _cell(row: Row) -> str:
    if row["status"] != "ok":
        return NOT_ESTIMABLE
    return f"{number(row['value'])}\n[{span(row['low'], row['high'])}]\n{counted(row['n'], 'row')}"


def _transfer(row: Row) -> str:
    return f"{row['dataset']} → {row['target']}"
