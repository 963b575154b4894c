"""Steering over every model and dataset in the folder."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import pandas as pd
import streamlit as st

from probescope.app.charts.forest import forest
from probescope.app.charts.style import DELTA, colour
from probescope.app.names import Row, bracketed, counted, interval, number
from probescope.app.widgets import elements as ui
from probescope.db.reader import Run
from probescope.pipelines.display_names import direction_name
from probescope.pipelines.steering.pooled import Pooled, pool_steering


def show(runs: Sequence[Run]) -> None:
    pooled = _pooled([(str(run.path), run.version) for run in runs], runs)
    if pooled.summary.empty:
        return
    ui.heading("Pooled over all runs")
    families = cast(list[Row], pooled.summary.to_dict("records"))
    with st.columns([3, 2])[0]:
        named = {(row["direction"], row["dose"]): row for row in families}
        key = ui.choose(
            "Direction and dose", named, lambda k: _family(named[k]), parameter="pooled"
        )
    _forest(pooled.configurations, named[key])
    ui.table(
        [
            {
                "Direction and dose": _family(row),
                "Pooled NIE": interval(row, "nie", "nie_"),
                "τ²": number(row["nie_tau2"], 3) if row["n"] > 1 else "needs two",
                "Signed NIE": interval(row, "signed_nie", "signed_nie_"),
                "Significant": _rate(row, "success"),
                "Significant and positive": _rate(row, "positive"),
                "Specific (uncorrected)": _rate(row, "specific"),
                "Random directions: NIE": number(row["null_nie"]),
                "Random directions: significant": f"{row['null_success_rate']:.0%}",
            }
            for row in families
        ],
        families,
    )
    ui.caption(
        "A configuration is one model and dataset, at its representative layer. Pooling is "
        "DerSimonian-Laird, and τ² is the variance between configurations. Significant means the "
        "clustered t test after Benjamini-Hochberg at 0.05, with a Clopper-Pearson interval for "
        "the share. The last two columns are what random directions score on the same tests."
    )
    if pooled.repeats:
        ui.caption(
            f"Left out: {counted(pooled.repeats, 'estimate')} of the same model, dataset and "
            "direction. The one with most statements counts; of a W direction's, that of the "
            "absolute rule if there is one, and of the domain that comes first by name."
        )


@st.cache_resource(max_entries=4, show_spinner="Pooling the runs")
def _pooled(versions: object, _runs: Sequence[Run]) -> Pooled:
    return pool_steering(_runs)


def _forest(configurations: pd.DataFrame, family: Row) -> None:
    own = configurations[
        (configurations["direction"] == family["direction"])
        & (configurations["dose"] == family["dose"])
    ]
    rows = [
        (_configuration(row), "One configuration", row)
        for row in cast(list[Row], own.to_dict("records"))
    ]
    rows.append((f"Pooled, {counted(family['n'], 'configuration')}", "Pooled", family))
    table = pd.DataFrame(
        {
            "row": name,
            "series": series,
            "value": row["signed_nie"],
            "low": row["signed_nie_low"],
            "high": row["signed_nie_high"],
        }
        for name, series, row in rows
    )
    hues = {"One configuration": colour(family["direction"]), "Pooled": DELTA}
    ui.chart(partial(forest, table, hues, "Signed NIE", row_height=58))
    ui.caption(
        "Signed NIE is β3 in residual standard deviations: positive favours the correct object. "
        "Lines are 95% intervals."
    )


def _configuration(row: Row) -> str:
    origin: str = f", from {row['source']} ({row['rule']} rule)" if pd.notna(row["rule"]) else ""
    return f"{row['run']}\n{row['dataset']}{origin}\n{counted(row['n'], 'statement')}"


def _family(row: Row) -> str:
    return f"{direction_name(row['direction'])}, dose {row['dose']:g}"


def _rate(row: Row, name: str) -> str:
    bounds = f"{row[f'{name}_low']:.0%} to {row[f'{name}_high']:.0%}"
    return f"{row[name]} of {row['n']} {bracketed(bounds)}"
