"""What pages are built from. Only `heading` and widgets' labels go through Markdown."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import LiteralString, TypeVar

import streamlit as st

from probescope.app import markup
from probescope.app.charts.style import Drawing
from probescope.app.wording import Row, number, span
from probescope.db.reader import Run

T = TypeVar("T")
Tile = tuple[str, str, str, str]


def heading(text: LiteralString) -> None:
    st.subheader(text, anchor=False)


def paragraph(text: str) -> None:
    st.html(markup.paragraph(text))


def caption(text: str) -> None:
    st.html(markup.caption(text))


def notice(text: str, tone: markup.Tone = "info") -> None:
    st.html(markup.notice(text, tone))


def table(rows: Sequence[Mapping[str, object]]) -> None:
    if rows:
        st.html(markup.table(rows))


def tiles(*entries: Tile) -> None:
    st.html(markup.tiles(entries))


def estimate_tile(name: str, row: Row, colour: str, value: str = "value") -> Tile:
    bounds = "" if row[value] is None else f"95% interval {span(row['low'], row['high'])}"
    return name, number(row[value]), bounds, colour


def chart(drawing: Drawing) -> None:
    st.altair_chart(drawing, width="stretch")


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


def choose(
    label: LiteralString,
    options: Iterable[T],
    name: Callable[[T], str] = str,
    *,
    default: T | None = None,
    scope: object = "",
) -> T:
    """Menus of one label and `scope` share their choice across pages."""
    distinct = list(dict.fromkeys(options))
    return st.selectbox(
        label,
        distinct,
        index=distinct.index(default) if default is not None and default in distinct else 0,
        format_func=name,
        key=key(label, scope),
        persist_state="session",
    )


def key(label: str, scope: object = "") -> str:
    """Each run has its own choices, so that it opens on its own defaults."""
    return repr((st.session_state["run"], label, scope))
