"""What surrounds every page: navigation, the choice of run, and news of runs in progress."""

import sys
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import starmap
from pathlib import Path

import streamlit as st

from probescope.app import markup
from probescope.app.folder import Folder, activity, read_folder, versions
from probescope.app.pages import (
    audit,
    compare,
    conflicts,
    cosines,
    generalisation,
    live_answer,
    live_probe,
    live_steering,
    methods,
    overview,
    quadrants,
    quality,
    robustness,
    steering,
    transcripts,
)
from probescope.app.sections.overview import stages_to_come
from probescope.app.serving import for_owner, serving
from probescope.app.widgets import browser, links
from probescope.app.widgets.draw import notice
from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.core.progress import RunStatus, status_name
from probescope.wording import duration, printable

View = Callable[[Run], None]

_WATCH_SECONDS = 2
_LIVE: dict[str, View] = {
    "Live probe": live_probe.show,
    "Live answer": live_answer.show,
    "Live steering": live_steering.show,
}


def show(path: Path) -> None:
    """The page that the visitor asks for, on a folder of runs or one run file."""
    st.set_page_config(page_title="probescope", layout="wide")
    st.html(markup.STYLE)
    browser.install()
    st.session_state["versions"] = versions(path)
    folder = read_folder(path)
    groups = _views(folder)

    # No icons: Streamlit would fetch each from Google for the browser's tab.
    def page(title: str, view: View) -> st.Page:
        return st.Page(
            lambda: _page(title, view, folder),
            title=title,
            url_path=links.path(title),
            default=view is overview.show,
        )

    pages = {group: list(starmap(page, views.items())) for group, views in groups.items()}
    st.session_state["pages"] = {page.title: page for group in pages.values() for page in group}
    if not serving().live:
        pages[""] += map(_switched_off, _LIVE)
    current = st.navigation(pages, expanded=True)
    links.arrive(current.title)
    _choose_run(folder)
    # One container, however many notices: the page keeps its place, and so its half-typed text.
    with st.container():
        _watch(path, folder.runs.get(st.session_state["run"]))
        _faults(folder.faults)
    current.run()


def _faults(faults: list[str]) -> None:
    for fault in faults:
        if serving().shared:
            _log_once(fault)
        else:
            notice(fault, "error")
    if faults and serving().shared:
        st.sidebar.html(markup.caption("Some results here cannot be shown."))


@lru_cache(maxsize=256)
def _log_once(fault: str) -> None:
    print(printable(fault), file=sys.stderr, flush=True)


def _views(folder: Folder) -> dict[str, dict[str, View]]:
    groups: dict[str, dict[str, View]] = {
        "": {
            "Overview": overview.show,
            "Audit": audit.show,
            "Compare runs": partial(compare.show, runs=folder.runs),
            "Methods": methods.show,
        },
        "Correctness or self-judgement?": {
            "Quadrant counts": quadrants.show,
            "Conflict AUC": conflicts.show,
            "Robustness": robustness.show,
        },
        "True, false or neither?": {
            "Probe quality": quality.show,
            "Generalisation": generalisation.show,
            "Transcripts": transcripts.show,
        },
        "Directions": {
            "Cosine directions": cosines.show,
            "Steering results": partial(steering.show, runs=list(folder.runs.values())),
        },
    }
    if serving().live:
        groups["Try it"] = _LIVE
    return groups


def _switched_off(title: str) -> st.Page:
    """Where a link to a live page lands."""

    def say() -> None:
        st.title(title, anchor=False)
        notice("Live pages are off here. The other pages show the stored results.")

    return st.Page(say, title=title, url_path=links.path(title), visibility="hidden")


def _choose_run(folder: Folder) -> None:
    """A visitor stays on their run when a newer one appears, and when it goes."""
    name = links.take("run") or st.session_state.get("run") or next(iter(folder.runs), "")
    st.session_state["run"] = name

    def chosen() -> None:
        links.touch()
        st.session_state["run"] = st.session_state["run menu"]

    if set(folder.runs) - {name}:
        st.session_state["run menu"] = name if name in folder.runs else None
        st.sidebar.selectbox("Run", list(folder.runs), key="run menu", on_change=chosen)


def _page(title: str, view: View, folder: Folder) -> None:
    st.title(title, anchor=False)
    name, top = st.session_state["run"], st.container()
    if name not in folder.runs:
        takes_tables = serving().uploads and not name
        if takes_tables and view is audit.show:
            audit.show(None)
        else:
            notice(_no_run(name, others=bool(folder.runs)), "warning" if name else "info")
            if takes_tables:
                st.page_link(st.session_state["pages"]["Audit"], label="Audit a table of scores →")
        links.publish(whole=False)
        return
    try:
        run = folder.runs[name]
        links.recheck(name, run.version)
        (_without_a_model if title in _LIVE and run.info.arrays else view)(run)
    except links.UnknownValueError as error:
        with top:
            notice(str(error), "warning")
            st.button("Show the default instead", on_click=links.drop, args=(error.parameter,))
        links.publish(whole=False)
        return
    except ProbescopeError as error:
        notice(str(error), "error")
    if heading := links.take("show"):
        browser.reveal_heading(heading)
    if unused := links.unused():
        with top:
            notice(f"This page has nothing to show for part of the link: {'; '.join(unused)}.")
    links.publish()


def _without_a_model(run: Run) -> None:
    notice(
        f"{run.name} was made from stored activations, so there is no model here to read what you "
        "type. The other pages show its results."
        + for_owner(" To use this one, run the study with --model.")
    )


def _no_run(name: str, *, others: bool) -> str:
    if not name:
        return (
            "No results yet. This page fills in by itself when a run publishes its first stage."
            + for_owner(" To start one: probescope demo, or probescope run.")
        )
    return f"There is no run “{name}” here. It has been moved, renamed or not yet made." + (
        " Choose another in the sidebar." * others
    )


@st.fragment(run_every=_WATCH_SECONDS)
def _watch(path: Path, run: Run | None) -> None:
    if versions(path) != st.session_state["versions"]:
        st.rerun()
    statuses = activity(path)
    for status in statuses:
        _report(status)
    if run is None or any(status.run == run.name and status.replacing for status in statuses):
        return
    try:
        titles = stages_to_come(run)
    except ProbescopeError as error:
        notice(str(error), "error")
        return
    if titles:
        if any(status.run == run.name and status.state == "running" for status in statuses):
            st.html(markup.caption(f"Still to come in {run.name}: {titles}."))
        else:
            notice(f"{run.name} is incomplete. Not computed: {titles}.", "warning")


def _report(status: RunStatus) -> None:
    if status.state == "running":
        task = f" · {status.task}" if status.task else ""
        left = f" · about {duration(status.seconds_left)} left" if status.seconds_left else ""
        text = f"{status.run} is running: {status.stage}{task}{left}"
        st.html(markup.notice(text, "info", status.fraction))
    elif status.state == "failed":
        # The cause may name folders. The owner has it from the run's command.
        cause = for_owner(f": {status.error}", ".")
        notice(f"{status.run} failed during “{status.stage}”{cause}", "error")
    else:
        remedy = (
            f" Repeat its command to resume it, or delete {status_name(status.run)} in the results "
            "folder to put this notice away."
        )
        notice(f"{status.run} stopped during “{status.stage}”.{for_owner(remedy)}", "warning")
    if status.replacing:
        notice(
            f"The results shown for {status.run} are those of the earlier run of that name. The "
            "new run has published none.",
            "warning",
        )
