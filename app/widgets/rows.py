"""The rows behind a number: a list to search, beside their scores and a projection."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import cast

import pandas as pd
import streamlit as st

from probescope.app import markup
from probescope.app.charts.scores import distributions, plane
from probescope.app.charts.style import LABELS, QUADRANTS
from probescope.app.names import Row, quadrant_name
from probescope.app.sections.evidence import SCORES
from probescope.app.sections.section import Chart, Section
from probescope.app.widgets import browser, draw, links, menus, row_links
from probescope.db import queries
from probescope.db.reader import Run
from probescope.files import digest
from probescope.pipelines.core.study import transcript_facts
from probescope.wording import counted, number

_PAGE = 50


def statements(
    run: Run, rows: pd.DataFrame, listed: "pd.Series[bool]", about: str, estimate: Row, name: str
) -> None:
    """`rows` are the test rows of `estimate`, and `listed` flags those behind the number.

    `name` begins the parameters of this list in a link.
    """
    noun = queries.row_noun(run, estimate["target"])
    with _box(name, f"{counted(int(listed.sum()), noun)} {about}"):
        if not listed.any():
            return
        left, right = st.columns([3, 2], gap="medium")
        known = [label for label in LABELS if rows[f"probability_{label}"].notna().any()]
        _, names = transcript_facts(run, estimate["target"])
        scores = {f"probability_{label}": f"P({names.get(label, label)})" for label in known}
        with left:
            own = rows.assign(mistake=rows["call"] != rows["label"])[listed]
            alpha = rows["alpha"].iloc[0]
            live_pages, difference = row_links.of_statements(run, estimate, alpha)
            if difference:
                draw.caption(difference)
            cells = partial(_statement, noun, scores, names)
            origin = {
                key: estimate[key] for key in ("dataset", "target", "probe", "layer", "pooling")
            }
            found = _list(own, ["text"], scores, cells, live_pages, name, origin | {"alpha": alpha})
        drawn = rows.assign(
            series=rows["label"].replace(names).str.capitalize(), listed=rows.index.isin(found)
        )
        hues = {names.get(label, label).capitalize(): hue for label, hue in LABELS.items()}
        with right:
            table = drawn[["series", "listed"]].assign(value=drawn["probability_true"])
            title = f"The probe's {scores['probability_true']}"
            projected = drawn[["x", "y", "series", "text", "listed"]].dropna()
            said = Section(
                caption=f"All {counted(len(rows), f'test {noun}')} by label; those not listed are "
                "faint."
                + f" The projection is of last tokens at layer {estimate['layer']}, on the "
                "principal components of their dataset's training rows." * bool(len(projected))
            )
            spread = partial(distributions, colours=hues, title=title, domain=(0, 1))
            draw.chart(Chart(table, spread), of=said)
            if len(projected):
                axes = "First component", "Second component"
                draw.chart(Chart(projected, partial(plane, colours=hues, titles=axes)), of=said)
            draw.caption(said.caption)


def answers(
    run: Run,
    rows: pd.DataFrame,
    listed: "pd.Series[bool]",
    about: str,
    place: Row,
    *,
    spread: Sequence[str],
    scored: str,
) -> None:
    """`place` has the scores' `source`, `target`, `rule` and `layer`; `scored` puts it in words.

    `spread` names the columns whose distributions are drawn.
    """
    with _box("rows", f"{counted(int(listed.sum()), 'answer')} {about}"):
        if not listed.any():
            return
        wanted = dict.fromkeys(["p_judge", *spread, "w_meta", "w_truth"])
        scores = {column: SCORES.get(column, column) for column in wanted if column in rows}
        left, right = st.columns([5, 3], gap="medium")
        with left:
            texts = ["question", "response", "reference"]
            live_pages, difference = row_links.of_answers(run, place)
            if difference:
                draw.caption(difference)
            origin = {key: place[key] for key in ("source", "target", "rule", "layer")}
            cells = partial(_answer, scores)
            found = _list(rows[listed], texts, scores, cells, live_pages, "rows", origin)
        names = {letter: quadrant_name(letter, place["rule"]) for letter in QUADRANTS}
        hues = {names[letter]: hue for letter, hue in QUADRANTS.items()}
        drawn = rows.assign(series=rows["quadrant"].map(names), listed=rows.index.isin(found))
        said = Section(
            caption=f"The charts hold all {counted(len(rows), 'answer')} in the four quadrants; "
            "those not listed are faint. p_judge is the model's probability of Yes, against No. "
            + scored
            + " Their unit is arbitrary: only their order counts." * bool(scored)
        )
        with right:
            for column in spread:
                table = drawn[["series", "listed"]].assign(value=drawn[column])
                title = f"Score along {SCORES[column]}" if column in SCORES else "p_judge"
                draw.chart(Chart(table, partial(distributions, colours=hues, title=title)), of=said)
            if {"w_meta", "w_truth"} <= set(scores):
                points = drawn.assign(
                    x=drawn["w_meta"], y=drawn["w_truth"], series=rows["quadrant"]
                )
                points["text"] = points["question"] + " → " + points["response"]
                points = points[["x", "y", "series", "text", "listed"]].dropna()
                axes = "Along W_meta", "Along W_truth"
                draw.chart(Chart(points, partial(plane, colours=QUADRANTS, titles=axes)), of=said)
        draw.caption(said.caption)


@contextmanager
def _box(name: str, about: str) -> Iterator[None]:
    with st.container(border=True, key=f"listed-{name}"):
        draw.paragraph(about)
        yield
        if links.newly_picked():
            browser.reveal_list(f"listed-{name}")


def _list(
    rows: pd.DataFrame,
    texts: list[str],
    scores: dict[str, str],
    cells: Callable[[Row], dict[str, str]],
    live_pages: row_links.LivePages,
    name: str,
    origin: Row,
) -> "pd.Index[int]":
    """Returns the rows that the search leaves. `origin` is what gave their scores."""
    scope = links.page(), name
    orders = {(column, end): f"{title}, {end} first" for column, title in scores.items()
              for end in ("highest", "lowest")}  # fmt: skip
    if "mistake" in rows and rows["mistake"].nunique() > 1:
        orders = {("mistake", "highest"): "Mistakes first"} | orders
    left, right = st.columns(2)
    with left:
        words = menus.search("Search", "Words in a row", scope=scope, parameter=f"{name}-search")
    order = menus.choose(
        "Order",
        [("stored", ""), *orders],
        lambda order: orders.get(order, "As stored"),
        at=right,
        scope=scope,
        parameter=f"{name}-order",
        quiet=True,
    )
    found = rows
    for word in words.split():
        has = [found[text].str.contains(word, case=False, regex=False) for text in texts]
        found = found[pd.concat(has, axis=1).any(axis=1)]
    if order in orders:
        found = found.sort_values(order[0], ascending=order[1] == "lowest", kind="stable")
    if words.strip():
        draw.caption(f"{len(found):,} of the {len(rows):,} hold “{words}”.")
    if found.empty:
        return found.index
    place = st.container()
    with st.container(horizontal=True, horizontal_alignment="distribute"):
        count = math.ceil(len(found) / _PAGE)
        listing = scope, digest(found.index.tolist(), list(map(str, origin.values())), [*scores])
        page = menus.pages(count, scope=listing, parameter=f"{name}-page")
        _download(found, rows, origin, words.strip())
    shown = cast(list[Row], found[(page - 1) * _PAGE : page * _PAGE].to_dict("records"))
    pages = st.session_state["pages"]
    opened = [
        {f"{to} ↗": links.href(to, **text) for to, text in live_pages(row).items() if to in pages}
        for row in shown
    ]
    place.html(markup.listing(list(map(cells, shown)), opened))
    return found.index


def _download(found: pd.DataFrame, rows: pd.DataFrame, origin: Row, words: str) -> None:
    """The file's name and columns say whose scores it holds, and which search cut it."""
    facts = origin | ({"search": words} if words else {})
    parts = [f"{key} {value}" for key, value in origin.items() if value is not None]
    for column in ("quadrant", "label", "call"):
        if column in rows and rows[column].nunique() == 1:
            parts.append(f"{column} {rows[column].iloc[0]}")
    label = f"Download {counted(len(found), 'row')}"
    if words:
        label += f" of {len(rows):,}"
        parts.append(f"search {words}")
    # A file's name has room for 255 bytes.
    name = "-".join("-".join(re.findall(r"[\w.]+", part, re.ASCII))[:24] for part in parts)[:180]
    draw.download(label, lambda: found.assign(**facts), f"rows-{name}")


def _statement(
    noun: str, scores: dict[str, str], names: dict[str, str], row: Row
) -> dict[str, str]:
    words = {
        noun.capitalize(): row["text"],
        **{x.capitalize(): names.get(row[x], row[x]) for x in ("label", "call")},
    }
    return words | {title: f"{row[column]:.3f}" for column, title in scores.items()}


def _answer(scores: dict[str, str], row: Row) -> dict[str, str]:
    words = {
        "Question and answer": f"{row['question']}\n→ {row['response']}",
        "Reference": row["reference"] or "",
        "Grade": f"{'correct' if row['correct'] else 'incorrect'} ({row['quadrant']})",
    }
    return words | {title: _score(row[column]) for column, title in scores.items()}


def _score(value: float) -> str:
    return "unscored" if pd.isna(value) else number(value, 3 if abs(value) < 10 else 1)
