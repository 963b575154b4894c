"""What surrounds every page: navigation, the choice of run, and news of runs in progress."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import streamlit as st

from probescope.app import markup
from probescope.app.folder import Folder, activity, read_folder, versions
from probescope.app.views import (
    conflicts,
    cosines,
    generalisation,
    live_probe,
    live_steering,
    overview,
    quadrants,
    quality,
    robustness,
    steering,
)
from probescope.app.views.elements import notice
from probescope.app.wording import duration
from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.status import Status

_WATCH_SECONDS = 2


def show(path: Path, *, live: bool) -> None:
    st.set_page_config(page_title="probescope", layout="wide")
    st.html(markup.STYLE)
    st.session_state["versions"] = versions(path)
    folder = read_folder(path)
    run = _choose_run(folder)

    # No icons: Streamlit would fetch each from Google for the browser's tab.
    def page(title: str, view: Callable[[Run], None]) -> st.Page:
        return st.Page(
            partial(_page, title, view, run),
            title=title,
            url_path=title.lower().replace(" ", "-"),
            default=view is overview.show,
        )

    pooled_steering = partial(steering.show, runs=list(folder.runs.values()))
    pages = {
        "": [page("Overview", overview.show)],
        "Correctness or opinion?": [
            page("Quadrant counts", quadrants.show),
            page("Conflict AUC", conflicts.show),
            page("Robustness", robustness.show),
        ],
        "True, false or neither?": [
            page("Probe quality", quality.show),
            page("Generalisation", generalisation.show),
        ],
        "Directions": [
            page("Cosine directions", cosines.show),
            page("Steering results", pooled_steering),
        ],
    }
    if live:
        pages["Try it"] = [
            page("Live probe", live_probe.show),
            page("Live steering", live_steering.show),
        ]
    st.session_state["pages"] = {page.title: page for group in pages.values() for page in group}
    current = st.navigation(pages, expanded=True)
    # One container, however many notices: the page keeps its place, and so its half-typed text.
    with st.container():
        _watch(path, run)
        for fault in folder.faults:
            notice(fault, "error")
    current.run()


def _choose_run(folder: Folder) -> Run | None:
    """A visitor stays on their run when a newer one appears."""
    if not folder.runs:
        return None
    if st.session_state.get("run") not in folder.runs:
        st.session_state["run"] = next(iter(folder.runs))
    if len(folder.runs) > 1:
        # Set anew, or a selector that has only now appeared would open on its first option.
        st.session_state["run"] = st.session_state["run"]
        st.sidebar.selectbox("Run", list(folder.runs), key="run", persist_state="session")
    return folder.runs[st.session_state["run"]]


def _page(title: str, view: Callable[[Run], None], run: Run | None) -> None:
    st.title(title, anchor=False)
    if run is None:
        notice(
            "No results yet. This page fills in by itself when a run publishes its first stage. "
            "To start one: probescope demo, or probescope run."
        )
        return
    try:
        view(run)
    except ProbescopeError as error:
        notice(str(error), "error")


@st.fragment(run_every=_WATCH_SECONDS)
def _watch(path: Path, run: Run | None) -> None:
    if versions(path) != st.session_state["versions"]:
        st.rerun()
    statuses = activity(path)
    for status in statuses:
        _report(status)
    if run is None:
        return
    try:
        stages = run.records("stages", ["position", "title"], seconds=None)
    except ProbescopeError as error:
        notice(str(error), "error")
        return
    if stages:
        titles = "; ".join(row["title"] for row in sorted(stages, key=lambda row: row["position"]))
        if any(status.run == run.name and status.state == "running" for status in statuses):
            st.html(markup.caption(f"Still to come in {run.name}: {titles}."))
        else:
            notice(f"{run.name} is incomplete. Not computed: {titles}.", "warning")


def _report(status: Status) -> None:
    if status.state == "running":
        task = f" · {status.task}" if status.task else ""
        left = f" · about {duration(status.seconds_left)} left" if status.seconds_left else ""
        text = f"{status.run} is running: {status.stage}{task}{left}"
        st.html(markup.notice(text, "info", status.fraction))
    elif status.state == "failed":
        notice(f"{status.run} failed during “{status.stage}”: {status.error}", "error")
    else:
        notice(
            f"{status.run} stopped during “{status.stage}”. Repeat its command to resume it.",
            "warning",
        )
