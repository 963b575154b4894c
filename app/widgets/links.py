"""Keeping the browser's address and a page's menus in step, so that every view has a link.

A link that names a run states the whole view: a menu that it leaves out takes its default. Without
one, as from the sidebar, menus stay as the visitor left them.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar
from urllib.parse import urlencode

import streamlit as st

from probescope.app.names import spelt
from probescope.errors import ProbescopeError

T = TypeVar("T")
Query: TypeAlias = dict[str, list[str]]

_TYPED = ("text", "compare", "question", "answer")  # The live pages read and write these.
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)(e-?\d+)?")


class UnknownValueError(ProbescopeError):
    def __init__(self, parameter: str, value: str) -> None:
        super().__init__(
            f"This link asks for {parameter} “{value}”, which is not on offer here. The run may be "
            "unfinished, or may have been made anew."
        )
        self.parameter = parameter


@dataclass
class _Address:
    page: str = ""
    query: Query = field(default_factory=dict)  # as last seen or written
    asked: Query = field(default_factory=dict)  # by a link, and not yet taken by a menu
    shown: Query = field(default_factory=dict)
    owners: dict[str, str] = field(default_factory=dict)  # each parameter's widget
    restored: set[str] | None = None  # while a whole view is being restored, its widgets so far
    mounted: set[str] = field(default_factory=set)  # the widgets that the browser is showing
    version: tuple[str, str, object] | None = None  # the last view's page, run and run's version
    picks: dict[str, object] = field(default_factory=dict)  # what each Pick of the page last held
    newly_picked: bool = False
    touched: bool = False
    chosen: bool = False  # this view comes of a click or a link, and not of the sidebar
    published: bool = False
    figures: int = 0


def path(title: str) -> str:
    """Where the page of this title is served."""
    return title.lower().replace(" ", "-")


def query(selection: Mapping[str, object]) -> dict[str, str]:
    """The parameters that open the current run with this selection."""
    return {name: spelt(v) for name, v in {"run": st.session_state["run"], **selection}.items()}


def href(title: str, **selection: object) -> str:
    """Relative, so that it holds behind a path prefix."""
    return f"{path(title)}?{urlencode(query(selection))}"


def arrive(title: str) -> None:
    """Before any menu: note what the address asks for, if the visitor came by it."""
    address, found = _address(), _in_browser()
    # Just after a click, the browser may still send the address from before the last one.
    if title != address.page or (found != address.query and not address.touched):
        address.asked = {name: values for name, values in found.items() if name not in _TYPED}
        address.restored = set() if "run" in found else None
    if title != address.page:
        address.mounted, address.picks = set(), {}
    address.page, address.query = title, found
    address.shown, address.owners, address.figures = {}, {}, 0
    address.chosen = address.touched or address.restored is not None
    address.touched = address.published = address.newly_picked = False


def recheck(name: str, version: object) -> None:
    """When a run changes under an open page, the view is asked for again, as if by its link.

    So a choice that the run no longer has is named, and not replaced by another.
    """
    address = _address()
    before, address.version = address.version, (address.page, name, version)
    if (
        before
        and before[:2] == (address.page, name)
        and before[2] != version
        and not address.chosen
    ):
        address.asked |= {k: v for k, v in address.query.items() if k not in ("run", *_TYPED)}


def note_pick(key: str, value: object) -> None:
    """For `newly_picked`."""
    address = _address()
    address.newly_picked = address.chosen and address.picks.get(key) != value
    address.picks[key] = value


def newly_picked() -> bool:
    """Whether the page's latest pick has just been made, by a click or by a link."""
    return _address().newly_picked


def by_link() -> bool:
    """Whether the address states this whole view, as after a link or a step back."""
    return _address().restored is not None


def page() -> str:
    """The title of the page that is being made."""
    return _address().page


def take(parameter: str) -> str | None:
    """What the link asks for, once."""
    values = _address().asked.pop(parameter, None)
    return values[-1] if values else None


def drop(parameter: str) -> None:
    """Give up a part of the link."""
    _address().asked.pop(parameter, None)


def unused() -> list[str]:
    """The parts of the link that no menu took."""
    return [f"{name} “{', '.join(values)}”" for name, values in _address().asked.items()]


def touch() -> None:
    """Every menu's callback: from here on the visitor chooses, and the link no longer does."""
    address = _address()
    address.touched, address.asked, address.restored = True, {}, None


def restore(
    key: str,
    parameter: str,
    default: T,
    read: Callable[[list[str]], T],
    valid: Callable[[T], bool] = lambda _: True,
    *,
    quiet: bool = False,
) -> T:
    """Gives the widget with this key its value, before it is made, and puts that in the link.

    A `quiet` widget is left out of the link while it has its default.
    """
    address = _address()
    while address.owners.setdefault(parameter, key) != key:
        parameter += "-2"
    if parameter in address.asked:
        st.session_state[key] = read(address.asked[parameter])
        del address.asked[parameter]
    elif (
        key not in st.session_state
        or not valid(st.session_state[key])
        or (address.restored is not None and key not in address.restored)
    ):
        st.session_state[key] = default
    elif key not in address.mounted:
        # Set anew, or a widget that has only now appeared may open empty or on its first option.
        st.session_state[key] = st.session_state[key]
    if address.restored is not None:
        address.restored.add(key)
    value: T = st.session_state[key]
    parts = (value or [""]) if isinstance(value, list) else [value]
    address.shown[parameter] = [] if quiet and value == default else list(map(spelt, parts))
    if address.published:  # a fragment, running by itself
        publish()
    return value


def among(parameter: str, options: Sequence[T], values: Iterable[str]) -> list[T]:
    """The options that a link's values spell. Any other value is refused."""
    exact = {spelt(option): option for option in options}
    by_number = {_with_numbers(spelling): option for spelling, option in exact.items()}
    found = []
    for value in values:
        if value not in exact and _with_numbers(value) not in by_number:
            raise UnknownValueError(parameter, value)
        found.append(exact[value] if value in exact else by_number[_with_numbers(value)])
    return found


def _with_numbers(spelling: str) -> tuple[float | str, ...]:
    """So that 0.10 is 0.1, and 3 is 3.0."""
    return tuple(float(part) if _NUMBER.fullmatch(part) else part for part in spelling.split("~"))


def publish(*, whole: bool = True) -> None:
    """After the last menu: write the view into the address, once, as one step of history."""
    address, found = _address(), _in_browser()
    run = st.session_state.get("run")
    typed = {name: found[name] for name in _TYPED if name in found}
    wanted = {"run": [run] if run else []} | address.shown | address.asked | typed
    address.query = {name: values for name, values in wanted.items() if values}
    address.published, address.mounted = True, set(address.owners.values())
    if whole:
        address.restored = None
    if address.query != found:
        st.query_params.from_dict(address.query)


def next_figure() -> tuple[str, int]:
    """The page, and a number that no other figure on it has."""
    address = _address()
    address.figures += 1
    return path(address.page), address.figures


def _address() -> _Address:
    address: _Address = st.session_state.setdefault("address", _Address())
    return address


def _in_browser() -> Query:
    return {name: st.query_params.get_all(name) for name in st.query_params}
