"""What the live pages share: typed text in the link, the model's queue, and its limits.

Work runs in the page's own script. Streamlit ends a script at its next call when the visitor
clicks or leaves, and that is what cancels the work and frees its place in the queue.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import LiteralString, TypeVar
from urllib.parse import urlencode

import streamlit as st

from probescope.app import markup
from probescope.app.serving import serving
from probescope.app.widgets import draw, links, menus
from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.services.live.download import Download, pending_download
from probescope.pipelines.services.live.limits import OWN, SHARED, Limits
from probescope.pipelines.services.live.queue import queued
from probescope.pipelines.services.run_model import is_loaded
from probescope.wording import counted

T = TypeVar("T")

_WRITTEN = "typed in the link"  # by whichever form was shown last
_LONGEST_LINK = 6000  # Proxies refuse a request line of more than 8,192 bytes.


def limits() -> Limits:
    """How much work one request may ask for here."""
    return SHARED if serving().shared else OWN


def submit(run: Run, label: LiteralString, key: str) -> bool:
    """A form's button, which is off until the model's weights are on this machine."""
    return st.form_submit_button(label, type="primary", key=key, disabled=bool(_missing(run)))


def say_which_model(run: Run, shared_limits: str) -> None:
    """A caption, with `shared_limits` on a shared dashboard; or the offer to download the model."""
    if download := _missing(run):
        _offer(run, download)
        return
    text = f"This page runs the model {run.info.model_name}."
    if not is_loaded(run):
        text += " The first use loads it."
    draw.caption(f"{text} {shared_limits}" if serving().shared else text)


def _missing(run: Run) -> Download | None:
    return None if is_loaded(run) else pending_download(run)


def _offer(run: Run, download: Download) -> None:
    text = f"This page needs the model {download.model}, which is not on this machine."
    if download.size is None:
        label = "Try to download the model"
        text += (
            " The Hugging Face Hub cannot be reached, or does not say how large it is. A model "
            "takes about 2 GB for each billion parameters. The pages of stored results need none."
        )
    else:
        label = f"Download the model ({_size(download.size)})"
        text += f" It is a download of {_size(download.size)} from the Hugging Face Hub, made once."
    if download.with_base:
        text += " It is an adapter, so its base model, which is far larger, is downloaded too."
    status = Status()
    status.say(text)
    if st.button(label, key=menus.key("download")):
        status.say(f"Downloading and loading {download.model}. This goes on if you leave the page.")
        with _turns(run, lambda model: [model], status) as turns:
            next(turns)
        st.rerun()


def _size(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{math.ceil(size / 1e6)} MB"


class Typed:
    """A form's texts, by their names in the link. Make it before the form."""

    def __init__(self, page: str, defaults: Mapping[str, str]) -> None:
        self._page, self._names = page, list(defaults)
        self.button, self._kept = menus.key("submit", page), menus.key("in the link", page)
        found = {name: st.query_params[name] for name in defaults if st.query_params.get(name)}
        pressed = st.session_state.get(self.button)
        # Going back to a page brings the texts that it already has, and they keep their result.
        known = (st.session_state.get(key) for key in (_WRITTEN, self._kept))
        self.arrived = bool(found) and not pressed and found not in known
        withdrawn = links.by_link() and not (found or pressed) and st.session_state.get(self._kept)
        self.outdated = self.arrived or bool(withdrawn)  # The page's result is of other texts.
        for name, default in defaults.items():
            if self.arrived:
                st.session_state[self.key(name)] = found.get(name, "")
            st.session_state.setdefault(self.key(name), default)
        if self.outdated:
            st.session_state[self._kept] = st.session_state[_WRITTEN] = found
        elif not pressed:
            self.keep(st.session_state.get(self._kept, {}))

    def key(self, name: str) -> str:
        return menus.key(name, self._page)

    def keep(self, texts: Mapping[str, str]) -> None:
        """Put these in the link, in place of what it had."""
        kept = {name: text for name, text in texts.items() if text}
        if len(urlencode(kept)) > _LONGEST_LINK:
            kept = {}
        st.session_state[self._kept] = st.session_state[_WRITTEN] = kept
        others = {name: st.query_params.get_all(name) for name in st.query_params}
        wanted = {name: values for name, values in others.items() if name not in self._names}
        wanted |= {name: [text] for name, text in kept.items()}
        if wanted != others:
            st.query_params.from_dict(wanted)

    def may_start(self, run: Run, characters: int) -> bool:
        """Whether a link has just brought so little work that it need not wait for a click."""
        texts = st.session_state.get(self._kept, {}).values()
        return self.arrived and is_loaded(run) and all(len(text) <= characters for text in texts)


class Status:
    """One line that says what the work is doing."""

    def __init__(self) -> None:
        self._slot = st.empty()
        self._fraction: float | None = None

    def say(self, text: str, fraction: float | None = None) -> None:
        self._fraction = self._fraction if fraction is None else fraction
        self._slot.html(markup.notice(text, "info", self._fraction))

    def waiting(self, others: int) -> None:
        self.say(f"Taking turns at the model with {counted(others, 'other request')}")

    def warn(self, text: str) -> None:
        self._slot.html(markup.notice(text, "warning"))

    def clear(self) -> None:
        self._slot.empty()


@contextmanager
def steps(
    run: Run, work: Callable[[CachedModel], Iterable[T]], status: Status, *, long: bool = False
) -> Iterator[Iterator[T]]:
    """What `work` yields, taking turns at the model with other visitors."""
    if _missing(run):
        raise ProbescopeError("The model is not on this machine. Download it first.")
    if not is_loaded(run):
        status.say("Loading the model. The first time takes a while.")
    with _turns(run, work, status, long=long) as turns:
        yield turns


@contextmanager
def _turns(
    run: Run, work: Callable[[CachedModel], Iterable[T]], status: Status, *, long: bool = False
) -> Iterator[Iterator[T]]:
    links.publish()
    how = serving()
    turns = queued(
        run, work, status.waiting, long=long, shared=how.shared, trusted_model=how.trusted_model
    )
    try:
        with closing(turns):
            yield turns
    finally:
        status.clear()


def once(run: Run, work: Callable[[CachedModel], T], status: Status) -> T:
    """The result of work that takes one turn at the model."""
    with steps(run, lambda model: [work(model)], status) as turns:
        return next(turns)
