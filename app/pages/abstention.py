"""A probe's conformal sets at a movable alpha: what it confuses, and when it abstains."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import cast

import pandas as pd
import streamlit as st

from probescope.app.charts.curves import over_alpha
from probescope.app.charts.matrix import matrix
from probescope.app.charts.style import GREY, colour
from probescope.app.names import METRICS, POOLINGS, Row, counted, number, probe_name
from probescope.app.sections import evidence
from probescope.app.widgets import elements as ui
from probescope.app.widgets import links
from probescope.app.widgets import rows as listing
from probescope.db.reader import Run
from probescope.pipelines.study import stored_study
from probescope.pipelines.veracity.summaries import alpha_curve, confusion

Scored = tuple[str, str, str, int | None, str]  # dataset, target, probe, layer, pooling


def choose_alpha(run: Run) -> float:
    return ui.slide(
        "Allowed error rate (alpha)",
        _alphas(run),
        "{:g}".format,
        default=float(stored_study(run).veracity.alpha),
        parameter="alpha",
    )


def show(run: Run, dataset: str, chosen: Sequence[Row]) -> None:
    """`chosen` holds the dataset's rows of `probe_metrics` at the chosen layers."""
    ui.heading("Mistakes and abstentions")
    first, second, third = st.columns(3, gap="medium")
    with first:
        probe = ui.choose("Probe", (row["probe"] for row in chosen), probe_name)
    own = sorted((row for row in chosen if row["probe"] == probe), key=lambda r: -r["own_pooling"])
    with second:
        poolings = (row["pooling"] for row in own)
        pooling = ui.choose("Scored on", poolings, lambda p: POOLINGS[p].capitalize(), scope=probe)
    estimate = next(row for row in own if row["pooling"] == pooling)
    if probe.startswith("zero_shot"):
        _confusion(run, estimate, stored_study(run).veracity.alpha)
        ui.caption("Zero-shot prompting has no conformal sets, so alpha does not apply.")
        return
    with third:
        alpha = choose_alpha(run)
    curve = _curve(run.path, run.version, run, _scored(estimate))
    (here,) = cast(list[Row], curve[curve["alpha"] == alpha].to_dict("records"))
    mcc: float | None = None if pd.isna(here["mcc_accepted"]) else here["mcc_accepted"]
    why = "" if mcc is not None else "too few are accepted, or all get one call"
    ui.tiles(
        (METRICS["coverage"], number(here["coverage"]), f"aims at {1 - alpha:g}", colour(probe)),
        (METRICS["set_size"], number(here["set_size"]), "labels kept for a statement", GREY),
        (METRICS["acceptance"], number(here["acceptance"]), "sets of exactly one label", GREY),
        (METRICS["mcc_accepted"], number(mcc), why, GREY),
    )
    _confusion(run, estimate, alpha)
    name, aim = probe_name(probe), "Aim: 1 minus alpha"
    left, right = st.columns(2, gap="medium")
    with left:
        reached = curve.assign(series=name, value=curve["coverage"])
        table = pd.concat([curve.assign(series=aim, value=1 - curve["alpha"]), reached])
        hues = {name: colour(probe), aim: GREY}
        ui.chart(partial(over_alpha, table, alpha, hues, METRICS["coverage"]), curve)
    with right:
        table = curve.assign(series=name, value=curve["set_size"])
        ui.chart(
            partial(over_alpha, table, alpha, {name: colour(probe)}, METRICS["set_size"]), curve
        )
    ui.caption(
        "The probe keeps every label that it cannot rule out at alpha, and abstains unless one is "
        "left. Coverage is how often the right label is kept, on the test statements whose label "
        "the probe knows. Its guarantee is an average over statements like the calibration rows."
    )


def _scored(estimate: Row) -> Scored:
    return cast(
        Scored, tuple(estimate[k] for k in ("dataset", "target", "probe", "layer", "pooling"))
    )


@st.cache_resource(max_entries=256, show_spinner=False)
def _curve(path: Path, version: object, _run: Run, scored: Scored) -> pd.DataFrame:
    return alpha_curve(_run, *scored, _alphas(_run))


def _confusion(run: Run, estimate: Row, alpha: float) -> None:
    counts = confusion(run, *_scored(estimate), alpha)
    if not counts.loc[(counts[["label", "outcome"]] == "neither").any(axis=1), "n"].any():
        counts = counts[counts["outcome"] != "neither"]  # two-class data
    totals = counts.groupby("label")["n"].transform("sum")
    counts = counts[totals > 0]
    cells = list(zip(counts["label"], counts["outcome"], strict=True))
    pick = ui.Pick("cell", {cell: _cell(*cell).capitalize() for cell in cells})
    table = pd.DataFrame(
        {
            "row": counts["label"].str.capitalize(),
            "column": counts["outcome"].str.capitalize(),
            "value": counts["n"] / totals[totals > 0],
            "text": counts["n"].map("{:,}".format),
            "pick": list(map(links.spelt, cells)),
            "picked": [cell == pick.value for cell in cells],
        }
    )
    ui.chart(
        partial(
            matrix,
            table,
            "Share of the row",
            signed=False,
            row_title="Label",
            column_title="The probe's call",
        ),
        counts,
        pick=pick,
    )
    ui.caption(
        f"{counted(int(counts['n'].sum()), 'test statement')}. To abstain is to make no call, "
        "which differs from calling a statement neither."
    )
    pick.menu("Cell whose statements are listed", "Click a cell to list its statements")
    if pick.value:
        label, call = pick.value
        rows = evidence.statements(run, estimate, alpha)
        listed = (rows["label"] == label) & (rows["call"] == call)
        about = f"{_cell(label, call)}, under {probe_name(estimate['probe'])}."
        listing.statements(run, rows, listed, about, estimate, "cell")


def _cell(label: str, call: str) -> str:
    return f"labelled {label}, and {'given no call' if call == 'abstain' else f'called {call}'}"


def _alphas(run: Run) -> list[float]:
    return sorted({stored_study(run).veracity.alpha, *(step / 100 for step in range(1, 51))})
