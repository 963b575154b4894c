"""A probe's conformal sets at a movable alpha: what it confuses, and when it abstains."""

from collections.abc import Sequence
from typing import cast

import pandas as pd
import streamlit as st

from probescope.app.charts.curves import over_alpha
from probescope.app.charts.matrix import matrix
from probescope.app.charts.style import GREY, colour
from probescope.app.views import elements as ui
from probescope.app.wording import METRICS, POOLINGS, Row, counted, number, probe_name
from probescope.db.reader import Run
from probescope.pipelines.veracity.summaries import alpha_curve, confusion


def choose_alpha(run: Run) -> float:
    alpha: float = st.select_slider(
        "Allowed error rate (alpha)",
        _alphas(run),
        run.info.study["veracity"]["alpha"],
        format_func="{:g}".format,
        key=ui.key("alpha"),
        persist_state="session",
    )
    return alpha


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
    scored = (run, dataset, dataset, probe, own[0]["layer"], pooling)
    if probe.startswith("zero_shot"):
        _confusion(confusion(*scored, run.info.study["veracity"]["alpha"]))
        ui.caption("Zero-shot prompting has no conformal sets, so alpha does not apply.")
        return
    with third:
        alpha = choose_alpha(run)
    curve = alpha_curve(*scored, _alphas(run))
    (here,) = cast(list[Row], curve[curve["alpha"] == alpha].to_dict("records"))
    mcc: float | None = None if pd.isna(here["mcc_accepted"]) else here["mcc_accepted"]
    why = "" if mcc is not None else "too few are accepted, or all get one call"
    ui.tiles(
        (METRICS["coverage"], number(here["coverage"]), f"aims at {1 - alpha:g}", colour(probe)),
        (METRICS["set_size"], number(here["set_size"]), "labels kept for a statement", GREY),
        (METRICS["acceptance"], number(here["acceptance"]), "sets of exactly one label", GREY),
        (METRICS["mcc_accepted"], number(mcc), why, GREY),
    )
    _confusion(confusion(*scored, alpha))
    name, aim = probe_name(probe), "Aim: 1 minus alpha"
    left, right = st.columns(2, gap="medium")
    with left:
        reached = curve.assign(series=name, value=curve["coverage"])
        table = pd.concat([curve.assign(series=aim, value=1 - curve["alpha"]), reached])
        ui.chart(over_alpha(table, alpha, {name: colour(probe), aim: GREY}, METRICS["coverage"]))
    with right:
        table = curve.assign(series=name, value=curve["set_size"])
        ui.chart(over_alpha(table, alpha, {name: colour(probe)}, METRICS["set_size"]))
    ui.caption(
        "The probe keeps every label that it cannot rule out at alpha, and abstains unless one is "
        "left. Coverage is how often the right label is kept, on the test statements whose label "
        "the probe knows. Its guarantee is an average over statements like the calibration rows."
    )


def _confusion(counts: pd.DataFrame) -> None:
    if not counts.loc[(counts[["label", "outcome"]] == "neither").any(axis=1), "n"].any():
        counts = counts[counts["outcome"] != "neither"]  # two-class data
    totals = counts.groupby("label")["n"].transform("sum")
    table = pd.DataFrame(
        {
            "row": counts["label"].str.capitalize(),
            "column": counts["outcome"].str.capitalize(),
            "value": counts["n"] / totals,
            "text": counts["n"].map("{:,}".format),
        }
    )
    ui.chart(
        matrix(
            table[totals > 0],
            "Share of the row",
            signed=False,
            row_title="Label",
            column_title="The probe's call",
        )
    )
    ui.caption(
        f"{counted(int(counts['n'].sum()), 'test statement')}. To abstain is to make no call, "
        "which differs from calling a statement neither."
    )


def _alphas(run: Run) -> list[float]:
    return sorted({run.info.study["veracity"]["alpha"], *(step / 100 for step in range(1, 51))})
