"""The steering effects that a run stored, and all runs' effects pooled."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter

import pandas as pd
import streamlit as st

from probescope.app.charts.forest import among_nulls, forest
from probescope.app.charts.style import GREY, colour
from probescope.app.names import (
    Row,
    counted,
    interval,
    number,
    p_value,
    sourced_direction,
    wrapped,
)
from probescope.app.pages import pooled_steering
from probescope.app.sections import glossary
from probescope.app.sections.steering import EXPLANATION, verdict
from probescope.app.widgets import elements as ui
from probescope.db.reader import Run
from probescope.pipelines.display_names import direction_name

_KEY = itemgetter("source", "direction", "rule")


def show(run: Run, runs: Sequence[Run]) -> None:
    ui.paragraph(EXPLANATION)
    ui.glossary(glossary.STEERING)
    if rows := run.records("steering_estimates"):
        with st.columns([3, 2])[0]:
            dataset = ui.choose("Dataset", (row["dataset"] for row in rows))
        own = [row for row in rows if row["dataset"] == dataset]
        ui.refusals(own, _arm)
        if measured := [row for row in own if row["status"] == "ok"]:
            chosen = (row for row in measured if row["representative"])
            _against_nulls(sorted(chosen, key=itemgetter("direction", "source", "dose")))
            _by_layer(measured)
    else:
        ui.absent(run, "steering results", "Run a study with --statements.")
    pooled_steering.show(runs)


def _against_nulls(rows: Sequence[Row]) -> None:
    if not rows:
        return
    ui.heading("Is the effect specific to the direction?")
    table = pd.DataFrame(rows).rename(columns={"beta3": "value", "null_beta3": "nulls"})
    table["row"] = [
        f"{wrapped(_short(row), 24)}\nlayer {row['layer']}, dose {row['dose']:g}" for row in rows
    ]
    table["series"] = table["direction"].map(direction_name)
    hues = {direction_name(row["direction"]): colour(row["direction"]) for row in rows}
    ui.chart(partial(among_nulls, table, hues, "Effect β3, in nats"), rows)
    ui.caption(
        f"{counted(rows[0]['n'], 'true held-out statement')}, at the representative layer: the one "
        "with the median effect among the best layers. Lines are 95% intervals. Grey ticks are "
        "random directions steered as far; these often move the model too, so only an effect "
        "larger in size than theirs is called specific. Positive favours the correct object."
    )
    ui.table(
        [
            {
                "Direction": f"{_along(row)}, layer {row['layer']}, dose {row['dose']:g}",
                "Effect β3": interval(row, "beta3", digits=3),
                "Against random directions": verdict(row["null_p_value"], len(row["null_beta3"])),
            }
            for row in rows
        ],
        rows,
    )


def _by_layer(measured: Sequence[Row]) -> None:
    ui.heading("By layer and dose")
    with st.columns([3, 2])[0]:
        keys = map(_KEY, measured)
        along = ui.choose(
            "Steered direction", keys, lambda key: sourced_direction(*key), parameter="direction"
        )
    rows = [row for row in measured if _KEY(row) == along]
    rows.sort(key=lambda row: (row["layer"], row["dose"]))
    table = pd.DataFrame(rows)
    table["row"] = [f"Layer {row['layer']}" for row in rows]
    table["series"] = [f"Dose {row['dose']:g}" for row in rows]
    doses = sorted({row["dose"] for row in rows})
    hues = {f"Dose {dose:g}": GREY for dose in doses}
    hues[f"Dose {doses[-1]:g}"] = colour(rows[0]["direction"])
    left, right = st.columns(2, gap="medium")
    with left:
        ui.chart(
            partial(forest, table.assign(value=table["beta3"]), hues, "Effect β3, in nats"), rows
        )
    with right:
        locality = table.assign(
            value=table["locality_kl"], low=table["locality_low"], high=table["locality_high"]
        )
        ui.chart(partial(forest, locality, hues, "Locality: KL divergence, in nats"), rows)
    ui.caption(
        f"{counted(rows[0]['n'], 'statement')}, with 95% intervals. A dose of 1 is one standard "
        "deviation of the calibration statements along the direction. Locality is how far the "
        "other next-token probabilities move: smaller is more local. NIE is the size of β3 in "
        "residual standard deviations; β0 to β2 are the regression's other coefficients."
    )
    ui.table(
        [
            {
                "Layer": f"{row['layer']}{' (representative)' if row['representative'] else ''}",
                "Dose": f"{row['dose']:g}",
                "Effect β3": interval(row, "beta3", digits=3),
                "Clustered t test": p_value(row["p_value"]),
                "NIE": number(row["nie"]),
                "Locality": interval(row, "locality_kl", "locality_", 4),
                **{f"β{index}": number(row[f"beta{index}"], 3) for index in range(3)},
            }
            for row in rows
        ],
        rows,
    )


def _along(row: Row) -> str:
    return sourced_direction(row["source"], row["direction"], row["rule"])


def _short(row: Row) -> str:
    return direction_name(row["direction"]) if row["source"] == row["dataset"] else _along(row)


def _arm(row: Row) -> str:
    return f"{_along(row)}, dose {row['dose']:g}"
