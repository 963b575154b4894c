"""Sections and their parts on a page. Only headings and labels go through Markdown."""

import json
import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import streamlit as st
from streamlit.dataframe_util import convert_anything_to_arrow_bytes

from probescope.app import markup
from probescope.app.charts.files import FORMATS, WIDTHS
from probescope.app.charts.style import CLICK, INK, INK_EXPRESSION, Drawing
from probescope.app.names import spelt
from probescope.app.sections import paper
from probescope.app.sections.section import Chart, Rows, Section, Sentence, TextTable
from probescope.app.widgets import links
from probescope.app.widgets.menus import Pick, key

if TYPE_CHECKING:
    from streamlit.elements.lib.mutable_expander_container import ExpanderContainer

_TYPES = FORMATS | {".csv": "text/csv", ".tex": "text/x-tex", ".bib": "text/x-bibtex"}
_INK = json.dumps({"expr": INK_EXPRESSION})
_LEGENDS = {"layout": {"bottom": {"direction": "vertical", "margin": 4}}}


def section(
    shown: Section,
    pick: Pick | None = None,
    *,
    widths: Sequence[int] = (),
    fold: str = "",
    titled: bool = True,
) -> None:
    """Its charts stand side by side, at these relative `widths`, and a click on one sets `pick`.

    With `fold`, its refusals are put away under that label. A title that the page shows elsewhere
    can be left out, and still goes with the downloads.
    """
    if shown.title and titled:
        heading(shown.title)
    if shown.tiles:
        st.html(markup.tiles(shown.tiles))
    for sentence in shown.sentences:
        _sentence(sentence)
    for text, tone in shown.notices:
        notice(text, tone)
    if len(shown.charts) == 1:
        chart(shown.charts[0], pick, of=shown)
    elif shown.charts:
        columns = st.columns(widths or len(shown.charts), gap="medium")
        for column, each in zip(columns, shown.charts, strict=True):
            with column:
                chart(each, pick, of=shown)
    if shown.caption and shown.charts:
        caption(shown.caption)
    if shown.table:
        _table(shown.table, shown)
    if shown.caption and not shown.charts:
        caption(shown.caption)
    with st.expander(fold) if fold and shown.refusals else nullcontext():
        for text in shown.refusals:
            notice(text, "warning")


def opening(text: str, meanings: Mapping[str, str]) -> None:
    """What a page is about, and the meanings of its terms."""
    paragraph(text)
    terms(meanings)


def terms(meanings: Mapping[str, str]) -> None:
    """Put away until they are asked for."""
    with st.expander("Terms on this page"):
        st.html(markup.glossary(meanings))


def heading(text: str) -> None:
    """It is read as Markdown, so it must be our own text."""
    st.subheader(text, anchor=False)


def paragraph(text: str) -> None:
    """Any text, shown as it is."""
    st.html(markup.paragraph(text))


def caption(text: str) -> None:
    """Any text, small and faint."""
    st.html(markup.caption(text))


def notice(text: str, tone: markup.Tone = "info") -> None:
    """Any text, in a coloured box."""
    st.html(markup.notice(text, tone))


def chart(shown: Chart, pick: Pick | None = None, *, of: Section | None = None) -> None:
    """With its downloads, whose caption is that `of` a section. A click on a mark sets `pick`."""
    table, function = shown.table, shown.draw.func
    if pick:
        table = table.assign(picked=table["pick"] == spelt(pick.value))
    name = f"{function.__module__}.{function.__name__}"
    if of and of.upload:
        text, datasets = _spec(shown.draw(table))
    else:
        # Streamlit hashes bytes many times faster than it hashes a table.
        text, datasets = _remembered(
            name, pickle.dumps(table), shown.draw.keywords, partial(shown.draw, table)
        )
    spec = json.loads(text) | {"datasets": datasets}  # Streamlit changes what it is given.
    with st.container(gap=None):
        if pick is None:
            st.vega_lite_chart(spec=spec, width="stretch")
        else:
            _clickable(spec, pick)
        _corner(shown, of or Section())


def download(label: str, rows: Callable[[], Rows], name: str = "") -> None:
    """A button that saves a CSV file. `rows` is called only when it is pressed."""
    page, count = links.next_figure()
    st.download_button(
        label,
        lambda: paper.csv(rows()),
        f"{st.session_state['run']}-{name or f'{page}-{count}'}.csv",
        "text/csv",
        key=f"download-{count}",
        on_click="ignore",
        icon=":material/download:",
    )


def files(
    name: str,
    makers: Mapping[str, tuple[str, Callable[[], bytes]]],
    lead: str = "",
    origin: str = "",
) -> None:
    """A row of buttons. Each label has the end of its file's name, and what makes the file.

    The names begin with `origin`, or else with the run's.
    """
    with st.container(horizontal=True, gap="xsmall", vertical_alignment="center"):
        if lead:
            st.html(markup.caption(lead), width=96)
        for label, (end, make) in makers.items():
            st.download_button(
                label,
                make,
                f"{origin or st.session_state['run']}-{name}{end}",
                _TYPES.get(end[end.rindex(".") :], "text/plain"),
                key=f"file-{name}{end}",
                on_click="ignore",
            )


def evidence(sentence: Sentence) -> None:
    """A link to each page that bears it out."""
    for page, selection in sentence.evidence.items():
        target = st.session_state["pages"][page]
        st.page_link(target, label=f"{page} →", query_params=links.query(selection))


def answer(shown: Section) -> None:
    """A section of `summary` without its title and link: the picture, and then the verdict."""
    for each in shown.charts:
        chart(each, of=shown)
    first, second = shown.sentences
    st.html(markup.answer(first.text, second.text, shown.caption))


def verdict(shown: Section) -> None:
    """The question and sentences of a section of `summary`, for a page with its own picture."""
    if shown.sentences:
        first, *rest = (said.text for said in shown.sentences)
        st.html(markup.finding(f"{shown.title} {first}".strip(), rest))


def folded(shown: Section, title: str = "", *, fold: str = "") -> None:
    """A section, put away under its title until it is asked for."""
    if not (shown.charts or shown.table or shown.notices or shown.refusals):
        return
    title = title or shown.title
    place = on_demand(title, title) if shown.charts else st.expander(title)
    if place.open or not shown.charts:
        with place:
            section(replace(shown, title=""), fold=fold)


def on_demand(title: str, name: str) -> "ExpanderContainer":
    """An expander for what is costly to draw. Fill it only if it is `open`."""
    return st.expander(title, key=f"fold-{name}", on_change="rerun")


def _sentence(sentence: Sentence) -> None:
    if not sentence.evidence:
        paragraph(sentence.text)
        return
    left, right = st.columns([5, 1], gap="xsmall", vertical_alignment="center")
    left.html(markup.paragraph(sentence.text))
    with right, st.container(horizontal=True, gap="xsmall"):
        evidence(sentence)


def _table(table: TextTable, of: Section) -> None:
    if table.rows:
        with st.container(gap=None):
            st.html(markup.table(table.rows))
            _corner(table, of)


def _corner(part: Chart | TextTable, of: Section) -> None:
    page, count = links.next_figure()
    _downloads(part, of, f"{page}-{count}")


@st.fragment
def _downloads(part: Chart | TextTable, of: Section, name: str) -> None:
    """Its buttons are made only once it is opened, which runs nothing else of the page again."""
    kind = "chart" if isinstance(part, Chart) else "table"
    with st.container(horizontal_alignment="right", key=f"under-{kind}-{name}"):
        menu = st.popover("Download", type="tertiary", key=f"downloads-{name}", on_change="rerun")
    if not menu.open:
        return
    chosen = (f"{key}={', '.join(st.query_params.get_all(key))}" for key in st.query_params)
    origin = f"From the file {of.upload}" if of.upload else f"From the view {'; '.join(chosen)}"
    about, row = paper.caption(of, {}, [origin]), partial(files, name, origin=Path(of.upload).stem)
    numbers = {"CSV": (".csv", partial(paper.csv, part))}
    with menu:
        if isinstance(part, TextTable):
            row({"LaTeX": (".tex", partial(paper.latex_table, part, about))} | numbers)
            return
        for width, inches in WIDTHS.items():
            pictures = {
                end[1:].upper(): (f"-{width}{end}", partial(paper.picture, part, end, width))
                for end in FORMATS
            }
            row(pictures, f"{width.capitalize()}, {inches} in")
        captions = {"Text": (".caption.txt", about.plain), "LaTeX": (".caption.tex", about.latex)}
        row(captions, "Caption")
        row(numbers, "Data")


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
    name: str, table: bytes, keywords: object, _draw: Callable[[], Drawing]
) -> tuple[str, dict[str, bytes]]:
    return _spec(_draw())


def _spec(drawing: Drawing) -> tuple[str, dict[str, bytes]]:
    """As it is sent: JSON, and Arrow tables. The tests check charts against Vega-Lite's schema."""
    spec = drawing.to_dict(validate=False)
    datasets = {
        name: convert_anything_to_arrow_bytes(pd.DataFrame(rows))
        for name, rows in spec.pop("datasets", {}).items()
    }
    spec.setdefault("config", {}).setdefault("legend", {}).update(_LEGENDS)
    return json.dumps(spec).replace(f'"color": "{INK}"', f'"color": {_INK}'), datasets
