"""Keeping the browser's address and a page's menus in step, so that every view has a link.

A link that names a run states the whole view: a menu that it leaves out takes its default. Without
one, as from the sidebar, menus stay as the visitor left them.
"""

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
    touched: bool = False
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


def arrive(page: str) -> None:
    """Before any menu: note what the address asks for, if the visitor came by it."""
    address, found = _address(), _in_browser()
    # Just after a click, the browser may still send the address from before the last one.
    if page != address.page or (found != address.query and not address.touched):
        address.asked = {name: values for name, values in found.items() if name not in _TYPED}
        address.restored = set() if "run" in found else None
    if page != address.page:
        address.mounted = set()
    address.page, address.query = page, found
    address.shown, address.owners, address.figures = {}, {}, 0
    address.touched = address.published = False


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
    known = {spelt(option): option for option in options}
    for value in values:
        if value not in known:
            raise UnknownValueError(parameter, value)
    return [known[value] for value in values]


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
