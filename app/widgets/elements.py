"""What pages are built from. Only `heading`, `link` and widgets' labels go through Markdown."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import LiteralString

import streamlit as st

from probescope.app import markup
from probescope.app.names import Row, number, span
from probescope.app.widgets import links
from probescope.app.widgets.figures import chart, download, table
from probescope.app.widgets.menus import Pick, choose, key, several, slide, switch, toggle
from probescope.db.reader import Run

__all__ = ["Pick", "chart", "choose", "download", "key", "several", "slide", "switch", "table"]
__all__ += ["toggle"]

Tile = tuple[str, str, str, str]


def heading(text: LiteralString) -> None:
    st.subheader(text, anchor=False)


def paragraph(text: str) -> None:
    st.html(markup.paragraph(text))


def caption(text: str) -> None:
    st.html(markup.caption(text))


def notice(text: str, tone: markup.Tone = "info") -> None:
    st.html(markup.notice(text, tone))


def tiles(*entries: Tile) -> None:
    st.html(markup.tiles(entries))


def estimate_tile(name: str, row: Row, colour: str, value: str = "value") -> Tile:
    bounds = "" if row[value] is None else f"95% interval {span(row['low'], row['high'])}"
    return name, number(row[value]), bounds, colour


def link(page: str, selection: Mapping[str, object]) -> None:
    """To the page of this title, on the current run."""
    target = st.session_state["pages"][page]
    st.page_link(target, label=f"{page} →", query_params=links.query(selection))


def glossary(terms: Sequence[tuple[str, str]]) -> None:
    with st.expander("Terms on this page"):
        st.html(markup.glossary(terms))


def refusals(rows: Iterable[Row], name: Callable[[Row], str] | None = None) -> None:
    """Each distinct reason among the rows that are not estimable, with what it applies to."""
    names: dict[str, dict[str, None]] = {}
    for row in rows:
        if row["status"] != "ok":
            names.setdefault(row["reason"], {})[name(row) if name else ""] = None
    for reason, affected in names.items():
        subject = f" ({'; '.join(affected)})" if name else ""
        notice(f"Not estimable{subject}: {reason}", "warning")


def absent(run: Run, what: str, remedy: str) -> None:
    if run.records("stages", ["stage"], seconds=None):
        notice(f"This run has no {what} yet. Published stages appear here by themselves.")
    else:
        notice(f"This run has no {what}. {remedy}")
