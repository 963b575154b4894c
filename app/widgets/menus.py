"""Widgets whose values are part of a view's link.

A widget's `parameter` in the link is its label in lower case, unless given. Widgets of one label
and `scope` share their value across pages.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any, Literal, LiteralString, TypeVar, cast

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from probescope.app.names import spelt
from probescope.app.widgets import links

T = TypeVar("T")


def key(label: str, scope: object = "") -> str:
    """Each run has its own choices, so that it opens on its own defaults."""
    return repr((st.session_state["run"], label, scope))


def choose(
    label: LiteralString,
    options: Iterable[T],
    name: Callable[[T], str] = str,
    *,
    kind: Literal["menu", "buttons", "slider"] = "menu",
    at: DeltaGenerator | None = None,
    default: T | None = None,
    scope: object = "",
    parameter: str = "",
    quiet: bool = False,
) -> T:
    """One of the options, shown by `name`, in the column `at`. The first is the usual default.

    The names of buttons go through Markdown, so they must be our own. A `quiet` choice is left out
    of the link while it has its default.
    """
    distinct = list(dict.fromkeys(options))
    bound = _one_of(label, distinct, default, scope, parameter, quiet)
    bound["format_func"] = name
    chosen: Any = distinct[0]
    with at or nullcontext():
        if kind == "menu":
            chosen = st.selectbox(label, distinct, **bound)
        elif kind == "buttons":
            chosen = st.segmented_control(label, distinct, required=True, **bound)
        elif len(distinct) > 1:
            chosen = st.select_slider(label, distinct, **bound)
    return cast(T, chosen)


def toggle(label: LiteralString, *, default: bool, parameter: str) -> bool:
    """On or off."""
    return st.toggle(label, **_one_of(label, [False, True], default, "", parameter))


def several(
    label: LiteralString,
    options: Iterable[T],
    name: Callable[[T], str] = str,
    *,
    default: Sequence[T],
    scope: object = "",
    parameter: str = "",
) -> list[T]:
    """Any number of the options, shown by `name`."""
    distinct, parameter = list(dict.fromkeys(options)), parameter or _slug(label)
    links.restore(
        key(label, scope),
        parameter,
        list(default),
        lambda values: links.among(parameter, distinct, list(dict.fromkeys(filter(None, values)))),
        lambda chosen: set(chosen) <= set(distinct),
    )
    return st.multiselect(label, distinct, format_func=name, wrap=True, **_bound(label, scope))


def search(label: LiteralString, placeholder: str, *, scope: object, parameter: str) -> str:
    """The words typed in a search box."""
    links.restore(key(label, scope), parameter, "", lambda values: values[-1], quiet=True)
    typed: str = st.text_input(
        label, placeholder=placeholder, type="search", **_bound(label, scope)
    )
    return typed


def pages(count: int, *, scope: object, parameter: str) -> int:
    """One of so many pages of a list, counted from 1."""
    bound = _one_of("Page", range(1, count + 1), 1, scope, parameter, quiet=True)
    return st.pagination(count, max_visible_pages=5, **bound) if count > 1 else 1


class Pick:
    """A choice that starts empty, and is made by a click on a chart or in its `menu`."""

    def __init__(self, parameter: str, names: dict[Any, str]) -> None:
        self._names, self._parameter, self._key = names, parameter, key("pick", parameter)
        self.value: Any = links.restore(
            self._key,
            parameter,
            None,
            lambda values: links.among(parameter, list(names), values)[-1],
            lambda value: value is None or value in names,
            quiet=True,
        )
        links.note_pick(self._key, self.value)

    def set(self, option: str) -> None:
        """For a callback, with the option as a link spells it."""
        links.touch()
        st.session_state[self._key] = {spelt(o): o for o in self._names}.get(option)

    def menu(self, mark: LiteralString, rows: LiteralString) -> None:
        """For the keyboard. A `mark`, such as a point, lists `rows`, such as answers."""
        if not self._names:
            return
        st.selectbox(
            f"{mark.capitalize()} whose {rows} are listed",
            list(self._names),
            index=None,
            format_func=self._names.__getitem__,
            placeholder=f"Click a {mark} to list its {rows}",
            label_visibility="collapsed",
            **_bound("pick", self._parameter),
            width=440,
        )


def _one_of(
    label: str,
    options: Sequence[T],
    default: T | None,
    scope: object,
    parameter: str,
    quiet: bool = False,
) -> dict[str, Any]:
    parameter = parameter or _slug(label)
    links.restore(
        key(label, scope),
        parameter,
        default if default is not None and default in options else options[0],
        lambda values: links.among(parameter, options, values)[-1],
        lambda value: value in options,
        quiet=quiet,
    )
    return _bound(label, scope)


def _bound(label: str, scope: object) -> dict[str, Any]:
    return {"key": key(label, scope), "on_change": links.touch, "persist_state": "session"}


def _slug(label: str) -> str:
    return "-".join(re.findall(r"\w+", label.lower()))
