"""Charts and tables on a page, each with its numbers for download."""

import copy
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import altair as alt
import pandas as pd
import streamlit as st

from probescope.app import markup
from probescope.app.charts.style import CLICK, INK, INK_EXPRESSION, Drawing
from probescope.app.widgets import links
from probescope.app.widgets.menus import Pick, key
from probescope.pipelines.exchange.tables import csv_bytes

Rows: TypeAlias = pd.DataFrame | Sequence[Mapping[str, object]]

_FOR_DRAWING = ["colour", "pick", "picked"]
_INK = json.dumps({"expr": INK_EXPRESSION})
_LEGENDS = {"layout": {"bottom": {"direction": "vertical", "margin": 4}}}

alt.data_transformers.disable_max_rows()


def chart(
    drawing: "Drawing | partial[Drawing]", data: Rows | None = None, *, pick: Pick | None = None
) -> None:
    """A `partial` of a chart function is drawn once for all visitors, and its table downloads.

    `data` is downloaded in its place. A click on a mark sets `pick`.
    """
    if isinstance(drawing, partial):
        name = f"{drawing.func.__module__}.{drawing.func.__name__}"
        spec = _remembered(name, drawing.args, drawing.keywords, drawing)
        data = drawing.args[0] if data is None else data
    else:
        spec = _spec(drawing)
    # Streamlit changes the specification that it is given.
    spec = {
        name: part if name == "datasets" else copy.deepcopy(part) for name, part in spec.items()
    }
    with st.container(gap=None):
        if pick is None:
            st.vega_lite_chart(spec=spec, width="stretch")
        else:
            _clickable(spec, pick)
        if data is not None:
            _corner(data, f"under-chart-{links.next_figure()[1]}")


def table(
    rows: Sequence[Mapping[str, object]], data: Rows | None = None, *, plain: bool = False
) -> None:
    """`data` holds the unrounded numbers, for download. A `plain` table has no download."""
    if rows:
        with st.container(gap=None):
            st.html(markup.table(rows))
            if not plain:
                _corner(rows if data is None else data)


def download(label: str, rows: Callable[[], Rows], name: str = "", *, quiet: bool = False) -> None:
    """`rows` is called only when the button is pressed."""
    page, count = links.next_figure()
    st.download_button(
        label,
        lambda: csv_bytes(pd.DataFrame(rows()).drop(columns=_FOR_DRAWING, errors="ignore")),
        f"{st.session_state['run']}-{name or f'{page}-{count}'}.csv",
        "text/csv",
        key=f"download-{count}",
        on_click="ignore",
        type="tertiary" if quiet else "secondary",
        icon=":material/download:",
    )


def _corner(rows: Rows, name: str | None = None) -> None:
    with st.container(horizontal_alignment="right", key=name):
        download("CSV", lambda: rows, quiet=True)


def _clickable(spec: dict[str, Any], pick: Pick) -> None:
    # A new key after each click forgets it: the same mark can be clicked again, and going back in
    # the browser does not repeat the click.
    name = key("chart", (links.next_figure(), st.session_state.setdefault("clicks", 0)))

    def clicked() -> None:
        if marks := st.session_state[name]["selection"][CLICK]:
            st.session_state["clicks"] += 1
            pick.set(marks[0]["pick"])

    st.vega_lite_chart(spec=spec, width="stretch", key=name, on_select=clicked)


@st.cache_resource(max_entries=512, show_spinner=False)
def _remembered(
    name: str, arguments: object, keywords: object, _draw: Callable[[], Drawing]
) -> dict[str, Any]:
    return _spec(_draw())


def _spec(drawing: Drawing) -> dict[str, Any]:
    """The tests check charts against Vega-Lite's schema, so that no click has to."""
    spec = drawing.to_dict(validate=False)
    datasets = {name: pd.DataFrame(rows) for name, rows in spec.pop("datasets", {}).items()}
    spec = json.loads(json.dumps(spec).replace(f'"color": "{INK}"', f'"color": {_INK}'))
    spec.setdefault("config", {}).setdefault("legend", {}).update(_LEGENDS)
    return {**spec, "datasets": datasets}
