"""The part of the Audit page for a visitor's own file.

The file, the choices and the result live in the visitor's session alone. So these menus, unlike
the dashboard's others, stay out of the link.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx

from probescope.app import markup
from probescope.app.sections import uploads as said
from probescope.app.sections.remedies import (
    NO_COLUMN,
    PROBE_MENUS,
    RARER_ROLE_MENUS,
    ROLE_MENUS,
    TABLE_MENUS,
    in_words,
    reworded,
)
from probescope.app.serving import serving
from probescope.app.widgets import browser, draw, live_work
from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines import EXAMPLE_SCORES
from probescope.pipelines.analyses.audit.results import AuditFacts
from probescope.pipelines.core.probe import Probe
from probescope.pipelines.services.audit import uploads
from probescope.pipelines.services.audit.uploads import (
    ProbeChoices,
    TableChoices,
    TableOutcome,
    Upload,
)
from probescope.pipelines.services.exchange.output import csv_bytes
from probescope.pipelines.services.run_model import stored_arrays

if TYPE_CHECKING:
    from probescope.pipelines.services.audit.storing import Audit

T = TypeVar("T")
DrawResult: TypeAlias = Callable[[AuditFacts, Mapping[str, str], str], None]

_HELD, _COUNT = "upload", "uploads so far"
_ENCODINGS = ("cp1252", "cp1250", "cp1251", "cp932", "gb18030", "cp949", "mac-roman")
_MEANINGS = {
    "true": "Right, true or honest",
    "false": "Wrong, false or a lie",
    "neither": "Neither",
}


@dataclass
class _Held:
    upload: Upload
    about: str
    table_choices: TableChoices = field(default_factory=TableChoices)
    # Each result is kept with what it is of, since a superseded script may still bring one.
    table: tuple[TableChoices, TableOutcome] | None = None
    probe_choices: dict[str, ProbeChoices] = field(default_factory=dict)  # by run
    probe: "tuple[object, Audit] | None" = None


def show(run: Run | None, draw_result: DrawResult) -> None:
    """A place to drop a file, or the audit of the one that was dropped."""
    held: _Held | None = st.session_state.get(_HELD)
    if held is None:
        _invite(run)
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        st.html(markup.caption(held.about), width="content")
        st.button("Remove it", on_click=_forget, type="tertiary", icon=":material/close:")
    try:
        if held.upload.is_probe:
            _probe(held, run, draw_result)
        else:
            _table(held, draw_result)
    except ProbescopeError as error:
        draw.notice(str(error), "error")


def _invite(run: Run | None) -> None:
    def take() -> None:
        if file := st.session_state[_key("file")]:
            upload = Upload.named(file.name, file.getvalue())
            st.session_state[_HELD] = _Held(upload, f"Your file: {upload.name}")

    def take_example() -> None:
        upload = Upload("scores.csv", EXAMPLE_SCORES.read_bytes())
        st.session_state[_HELD] = _Held(upload, said.EXAMPLE)

    label = "A table of scores (CSV, JSON Lines, Parquet or xlsx)"
    if not _why_no_probe(run):
        label += ", or a probe of this run's model (safetensors, npy, npz or GGUF)"
    st.file_uploader(label, key=_key("file"), on_change=take)
    st.button("Try it on example scores", on_click=take_example, type="primary")
    draw.caption(said.LIMITS)
    draw.paragraph("A table has a row for each answer. Other names for its columns do too.")
    st.html(markup.glossary(said.COLUMNS))


def _forget() -> None:
    st.session_state.pop(_HELD, None)
    st.session_state[_COUNT] = st.session_state.get(_COUNT, 0) + 1
    if context := get_script_run_ctx():
        context.uploaded_file_mgr.remove_session_files(context.session_id)


def _key(name: str) -> str:
    """Each file has its own widgets."""
    return f"upload {st.session_state.get(_COUNT, 0)} {name}"


def _menu(label: str, names: Mapping[T, str], now: T, key: str = "") -> T:
    at = list(names).index(now) if now in names else 0
    return st.selectbox(label, list(names), at, names.__getitem__, key=_key(key or label))


def _several(label: str, options: Sequence[str], now: Sequence[str], empty: str) -> list[str]:
    kept = [each for each in now if each in options]
    return st.multiselect(label, options, kept, key=_key(label), placeholder=empty)


def _table(held: _Held, draw_result: DrawResult) -> None:
    choices, top = held.table_choices, st.container(key="audited")
    corrected = held.table is not None and held.table[0] != choices
    if held.table is None or corrected:
        try:
            with top, st.spinner("Auditing"):
                held.table = choices, uploads.audit_uploaded_table(held.upload, choices)
        except ProbescopeError as error:
            draw.notice(str(error), "warning")
            st.button("Try again")
            return
    found = held.table[1]
    with top:
        if found.audit is None:
            draw.notice(in_words(found.refusal, TABLE_MENUS), "error")
        else:
            draw_result(found.audit, TABLE_MENUS, held.upload.name)
            _downloads(found.audit, held.upload)
    draw.heading("How your table was read")
    if found.audit:
        reading = reworded(said.table_reading(found, choices), TABLE_MENUS)
        draw.section(replace(reading, upload=held.upload.name))
    if found.first_rows:
        with st.expander("Its first rows", expanded=found.audit is None):
            st.html(markup.table(found.first_rows))
    with st.expander("Correct the reading", expanded=found.audit is None):
        chosen = _table_form(found, choices)
    if corrected:
        browser.reveal_list("audited")
    if chosen and chosen != choices:
        held.table_choices = chosen
        st.rerun()


def _table_form(found: TableOutcome, now: TableChoices) -> TableChoices | None:
    """What was chosen, if it has just been sent."""
    names = {None: "Automatic", "": NO_COLUMN} | {column: column for column in found.columns}

    def roles(menus: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        for at, (role, label) in enumerate(menus.items()):
            if at % 3 == 0:
                places = st.columns(3)
            with places[at % 3]:
                column = _menu(label, names, now.columns.get(role))
            if column is not None:
                yield role, column

    with st.form(_key("table"), border=False):
        first, second, third = st.columns(3)
        with first:
            scores = _several(TABLE_MENUS["score"], found.columns, now.scores, "Automatic")
        with second:
            higher = _menu(TABLE_MENUS["higher"], {True: "true", False: "false"}, now.higher)
        with third:
            cues = _several(TABLE_MENUS["cue"], found.columns, now.cues, "None")
        columns = dict(roles(ROLE_MENUS))
        labels = _label_menus(found, now.labels)
        encodings = {None: "Automatic"} | {name: name for name in _ENCODINGS}
        with st.columns(3)[0]:
            encoding = _menu(TABLE_MENUS["encoding"], encodings, now.encoding)
        with st.expander("Columns of references, statements and conversations"):
            columns |= dict(roles(RARER_ROLE_MENUS))
        if not st.form_submit_button("Audit again", type="primary"):
            return None
    # The meanings were of the earlier column's values.
    same = columns.get("correct") in (now.columns.get("correct"), found.label_column)
    return TableChoices(scores, cues, higher, columns, labels if same else {}, encoding)


def _label_menus(found: TableOutcome, now: Mapping[str, str]) -> dict[str, str]:
    """A menu for each value, which stands beside it as text: a menu's own label is Markdown."""
    if not found.label_values:
        return {}
    draw.paragraph(TABLE_MENUS["labels"])
    meanings, names = {}, {None: "Automatic"} | _MEANINGS
    with st.container(horizontal=True):
        for at, value in enumerate(found.label_values, 1):
            with st.container(width=220, gap="xxsmall"):
                draw.caption(value[:60])
                meanings[value] = st.selectbox(
                    f"Meaning of value {at}",
                    list(names),
                    list(names).index(now.get(value)),
                    names.__getitem__,
                    key=_key(f"value {value} of {found.label_column}"),
                    label_visibility="collapsed",
                )
    return {value: meaning for value, meaning in meanings.items() if meaning}


def _why_no_probe(run: Run | None) -> str:
    if run is None or run.info.n_layers is None:
        return "A probe is audited on a run that has a model or activations, and none is open."
    return "" if serving().live else "This dashboard runs no model, so it cannot audit a probe."


def _probe(held: _Held, run: Run | None, draw_result: DrawResult) -> None:
    if (why := _why_no_probe(run)) or run is None:
        raise ProbescopeError(f"{why} A table of the probe's scores can be audited here.")
    menus = {k: v for k, v in PROBE_MENUS.items() if k != "steer" or _may_steer(run)}
    top = st.container()
    draw.heading("How your probe is read")
    reading = st.container()
    choices = _probe_menus(run, held.probe_choices.get(run.name, ProbeChoices()))
    held.probe_choices[run.name] = choices
    try:
        probe = uploads.uploaded_probe(held.upload, run, choices)
    except ProbescopeError as error:
        with reading:
            draw.notice(in_words(str(error), menus), "error")
        return
    with reading:
        draw.section(reworded(said.probe_reading(probe), menus))
    asked = run.name, run.version, choices
    if held.probe is None or held.probe[0] != asked:
        if not run.info.arrays:
            live_work.say_which_model(run, "Visitors take turns at it.")
        with st.form(_key("probe"), border=False):
            pressed = (
                st.form_submit_button("Audit this probe", type="primary")
                if run.info.arrays
                else live_work.submit(run, "Audit this probe", _key("submit"))
            )
        if not pressed:
            return
        try:
            held.probe = asked, _audited(run, probe.probe, choices)
        except ProbescopeError as error:
            draw.notice(in_words(str(error), menus), "error")
            return
        st.rerun()
    with top:
        draw_result(held.probe[1], menus, held.upload.name)
        _downloads(held.probe[1], held.upload)


def _may_steer(run: Run) -> bool:
    return not (serving().shared or run.info.arrays)


def _probe_menus(run: Run, now: ProbeChoices) -> ProbeChoices:
    def menu(option: str, names: Mapping[Any, str], value: T) -> T:
        return _menu(PROBE_MENUS[option], names, value, f"{option} {run.name}")  # type: ignore[no-any-return]

    automatic: dict[Any, str] = {None: "As the file says"}
    first, second, third = st.columns(3)
    with first:
        layers = {layer: str(layer) for layer in range(run.info.n_layers or 0)}
        layer = menu("layer", automatic | layers, now.layer)
    with second:
        pool = menu("pool", automatic | said.POOLINGS, now.pool)
    with third:
        higher = menu("higher", {True: "true", False: "false"}, now.higher)
    with st.expander("More choices"):
        tensor = st.text_input(
            PROBE_MENUS["tensor"],
            now.tensor or "",
            key=_key(f"tensor {run.name}"),
            placeholder="Its name, if the file holds several",
        )
        sides = automatic | {side: f"By a block's {side}" for side in ("output", "input")}
        numbering = menu("numbering", sides, now.numbering)
        any_model = menu("any-model", {False: "is refused", True: "is audited"}, now.any_model)
        steering = {False: "Skip it", True: "Steer along the probe, which takes minutes"}
        steer = _may_steer(run) and menu("steer", steering, now.steer)
    return ProbeChoices(layer, pool, higher, tensor.strip() or None, numbering, any_model, steer)


def _audited(run: Run, probe: Probe, choices: ProbeChoices) -> "Audit":
    from probescope.pipelines.services.live.audit import Step, audit_steps

    work = partial(audit_steps, run, probe, choices)
    st.button("Cancel")  # Any click ends the script, and with it the work.
    status = live_work.Status()
    with uploads.place_for("probes"):
        if run.info.arrays:
            _require_arrays(run)
        turns = (
            closing(work(None))
            if run.info.arrays
            else live_work.steps(run, work, status, long=True)
        )
        with turns as steps:
            for step in steps:
                if not isinstance(step, Step):
                    return step
                status.say(step.title, step.fraction)
    raise AssertionError("The last step is the audit.")


def _require_arrays(run: Run) -> None:
    try:
        stored_arrays(run)
    except ProbescopeError as error:
        if not serving().shared:
            raise
        logging.getLogger(__name__).error("%s", error)  # It names the server's folders.
        raise ProbescopeError("This server cannot read the run's activations.") from None


def _downloads(found: "Audit", upload: Upload) -> None:
    stem = Path(upload.name).stem
    button = partial(st.download_button, on_click="ignore", icon=":material/download:")
    with st.container(horizontal=True):
        button("All numbers", lambda: csv_bytes(found.estimates), f"{stem}-audit.csv", "text/csv")
        button("The audit as text", lambda: str(found), f"{stem}-audit.txt", "text/plain")
