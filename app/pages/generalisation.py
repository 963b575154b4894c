"""Whether a probe trained on one dataset works on another."""

from dataclasses import replace

import streamlit as st

from probescope.app.names import METRICS, probe_name
from probescope.app.sections import evidence, generalisation, glossary
from probescope.app.sections.generalisation import SHARES, SIGNED, transfer_name
from probescope.app.sections.section import absent, estimate, measured
from probescope.app.widgets import choices, draw, menus, rows
from probescope.db import queries
from probescope.db.reader import Run
from probescope.pipelines.core.study import stored_study


def show(run: Run) -> None:
    """One probe as a matrix, and then every probe as a table."""
    noun = queries.row_noun(run)
    draw.opening(
        "A probe of truth should work on subjects that it never saw. Each probe is trained on one "
        f"dataset and tested, unchanged and at its chosen layer, on the test {noun}s of another.",
        glossary.PROBES,
    )
    if not (every := generalisation.transferred(run)):
        remedy = "Run a study with two or more --statements."
        draw.section(absent(run, "transfer between datasets", remedy))
        return
    first, second, third = st.columns(3)
    probes = (row["probe"] for row in every)
    probe = menus.choose("Probe", probes, probe_name, at=first, scope="transfer")
    metric = menus.choose("Metric", SIGNED + SHARES, METRICS.__getitem__, at=second)
    own = choices.pooling([row for row in every if row["metric"] == metric], probe, third)
    cells = {(row["dataset"], row["target"]): row for row in measured(own)}
    pick = menus.Pick("cell", {cell: transfer_name(row) for cell, row in cells.items()})
    draw.verdict(generalisation.carried_over(own))
    draw.section(replace(generalisation.one_probe(own), title=""), pick)
    pick.menu("cell", f"{noun}s")
    if cell := cells.get(pick.value):
        alpha = None if metric in ("mcc", "auc_true_false") else stored_study(run).veracity.alpha
        tested = evidence.statements(run, cell, alpha)
        about = f"behind {transfer_name(cell)}. {METRICS[metric]}: {estimate(cell)}."
        rows.statements(run, tested, evidence.counted_by(metric, tested), about, cell, "cell")
    draw.folded(generalisation.every_probe(every, metric))
    draw.caption(
        "The conformal guarantee holds only on the dataset that a probe was calibrated on. Across "
        "datasets, coverage can be anything.",
    )
