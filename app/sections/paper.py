"""A section's charts and tables as files for a paper, each with its caption and its numbers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from probescope.app import latex
from probescope.app.charts.files import printed
from probescope.app.sections.section import Chart, Rows, Section, TextTable
from probescope.errors import ProbescopeError
from probescope.pipelines.core.settings import suggestion
from probescope.pipelines.services.exchange.output import csv_bytes
from probescope.wording import number, printable

if TYPE_CHECKING:
    from probescope.app.sections.contents import Entry

_FOR_DRAWING = ["colour", "pick", "picked"]
_LONGEST_LIST = 20


class Caption(NamedTuple):
    text: str
    remarks: Sequence[str] = ()  # what its author should know, and need not print

    def plain(self) -> bytes:
        return "".join(f"{printable(line)}\n" for line in (self.text, "", *self.remarks)).encode()

    def latex(self) -> bytes:
        return (latex.comments(self.remarks) + latex.caption(self.text)).encode()


class Found(NamedTuple):
    """A chart or a table, and the views of it that are on offer."""

    part: Chart | TextTable
    section: Section
    view: dict[str, str]
    choices: dict[str, list[str]]


def caption(section: Section, view: Mapping[str, str], origin: Iterable[str] = ()) -> Caption:
    """The section's own words, and what its menus were set to."""
    title = section.title + "." * (section.title[-1:] not in "?.")
    told = " ".join(sentence.text for sentence in section.sentences)
    said = section.saved_caption or section.caption or told
    chosen = "; ".join(f"{name}: {value}" for name, value in view.items())
    text = " ".join(filter(None, (title, said, chosen and f"({chosen[0].upper()}{chosen[1:]}.)")))
    return Caption(text, [*origin, *(notice.text for notice in section.notices), *section.refusals])


def picture(chart: Chart, suffix: str, width: str) -> bytes:
    """See `printed`."""
    return printed(chart.draw(chart.table), suffix, width)


def numbers(part: Chart | TextTable | Rows) -> pd.DataFrame:
    """Unrounded, where the section kept them so."""
    if isinstance(part, Chart | TextTable):
        shown = part.table if isinstance(part, Chart) else part.rows
        part = shown if part.data is None else part.data
    return pd.DataFrame(part).drop(columns=_FOR_DRAWING, errors="ignore")


def csv(part: Chart | TextTable | Rows) -> bytes:
    """Its `numbers`."""
    return csv_bytes(numbers(part))


def latex_table(table: TextTable, about: Caption) -> bytes:
    """The cells as a page shows them."""
    return (latex.comments(about.remarks) + latex.table(table.rows, about.text)).encode()


def stored_table(rows: pd.DataFrame) -> TextTable:
    """Floats at three decimals, and a long list as its length."""

    def cell(value: Any) -> str:
        if isinstance(value, list | np.ndarray):
            long = len(value) > _LONGEST_LIST
            return f"{len(value):,} values" if long else ", ".join(map(cell, value))
        if pd.isna(value):
            return "\N{EN DASH}"
        return number(float(value), 3) if isinstance(value, float | np.floating) else str(value)

    records = rows.to_dict("records")
    return TextTable([{str(name): cell(value) for name, value in r.items()} for r in records])


def parts(entries: Iterable[Entry], kind: type[Chart | TextTable]) -> dict[str, Found]:
    """Each chart or each table by its name, in its default view."""
    found: dict[str, Found] = {}
    for own in _by_name(entries).values():
        found |= _first(own, own, kind)
    return found


def find(
    entries: Iterable[Entry], kind: type[Chart | TextTable], name: str, view: Mapping[str, str]
) -> Found | None:
    """The first view with results that agrees with `view`, or None if there is no such name."""
    named = _by_name(entries)
    if not (every := named.get(name) or named.get(name.rstrip("0123456789").removesuffix("-"))):
        return None
    own = every
    for key, value in view.items():
        if key not in (keys := _choices(every)):
            offered = f"Its choices are {', '.join(keys)}." if keys else "It has only one view."
            raise ProbescopeError(f"{name} has no choice of '{key}'. {offered}")
        offer = _choices(own).get(key, [])
        if not (own := [entry for entry in own if _same(_view(entry).get(key), value)]):
            hint = suggestion(value, offer) if offer else "Make fewer choices."
            raise ProbescopeError(f"With these choices, {name} has no {key} '{value}'. {hint}")
    if found := _first(own, every, kind).get(name):
        return found
    if reasons := own[0].make().refusals:
        raise ProbescopeError(f"{name} has nothing to show here. {reasons[0]}")
    if view and name in _first(every, every, kind):
        raise ProbescopeError(f"{name} has nothing to show with these choices. Try others.")
    return None


def _by_name(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    named: dict[str, list[Entry]] = {}
    for entry in entries:
        named.setdefault(entry.name, []).append(entry)
    return named


def _first(
    entries: Sequence[Entry], every: Sequence[Entry], kind: type[Chart | TextTable]
) -> dict[str, Found]:
    """The parts of the first entry that has any. A second chart is NAME-2."""
    for entry in entries:
        section = entry.make()
        tables = [section.table] if section.table and section.table.rows else []
        if section.charts or tables:
            own: Sequence[Chart | TextTable] = section.charts if kind is Chart else tables
            view, choices = _view(entry), _choices(every)
            if not (section.title or section.caption or section.saved_caption or section.sentences):
                section = replace(section, title=entry.chapter)
            return {
                entry.name + f"-{at + 1}" * bool(at): Found(part, section, view, choices)
                for at, part in enumerate(own)
            }
    return {}


def _view(entry: Entry) -> dict[str, str]:
    return {key: str(value) for key, value in entry.view.items()}


def _choices(entries: Iterable[Entry]) -> dict[str, list[str]]:
    choices: dict[str, dict[str, None]] = {}
    for entry in entries:
        for key, value in _view(entry).items():
            choices.setdefault(key, {})[value] = None
    return {key: list(values) for key, values in choices.items()}


def _same(offered: str | None, asked: str) -> bool:
    """An alpha of 0.10 is one of 0.1."""
    return offered == asked or (
        offered is not None and "." in asked and offered == asked.rstrip("0")
    )
