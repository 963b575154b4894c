"""Opening a listed row in the live pages, with the probe or the directions that it was seen by."""

from collections.abc import Callable
from typing import TypeAlias

import pandas as pd
import streamlit as st

from probescope.app.names import Row, is_baseline
from probescope.db import queries
from probescope.db.reader import Run
from probescope.pipelines.core.study import transcript_facts
from probescope.pipelines.services.live.answer import axes_for

# From a row to the pages that can open it, each with its link's parameters.
LivePages: TypeAlias = Callable[[Row], dict[str, Row]]


def of_statements(run: Run, estimate: Row) -> LivePages:
    """For the test statements of a row of `probe_metrics`."""
    same = () if is_baseline(estimate) else ("dataset", "probe", "layer")
    if transcript_facts(run, estimate["target"])[0]:
        scored = [(row["dataset"], row["probe"]) for row in queries.transcript_probes(run)]
        menus = {"dataset": estimate["target"]}
        if (estimate["target"], estimate["probe"]) in scored:
            menus["probe"] = estimate["probe"]
        placed = run.records("statements", ["statement_id", "position"], dataset=estimate["target"])
        positions = {row["statement_id"]: row["position"] for row in placed}
        return lambda row: {"Transcripts": menus | {"search": positions[row["statement_id"]]}}
    steered = _steered(run, estimate)

    def pages_of(row: Row) -> dict[str, Row]:
        text, start, end = row["text"], row["object_start"], row["object_end"]
        pages = {"Live probe": {name: estimate[name] for name in same} | {"text": text}}
        # Steering takes a true statement, with its object, and nothing else, in square brackets.
        marked: bool = pd.notna(start) and pd.notna(end) and not set(text) & set("[]\n")
        if row["label"] == "true" and marked:
            start, end = int(start), int(end)
            typed = f"{text[:start]}[{text[start:end]}]{text[end:]}"
            pages["Live steering"] = steered | {"text": typed}
        return pages

    return pages_of


def of_answers(run: Run, place: Row) -> tuple[LivePages, str]:
    """Also says how the live page will differ from `place`, if it will."""
    domain, source, rule, layer = (place[key] for key in ("target", "source", "rule", "layer"))
    menus, difference = {"domain": domain}, ""
    offered = axes_for(run, domain) if "Live answer" in st.session_state["pages"] else []
    if layers := [axes.layer for axes in offered if (axes.source, axes.rule) == (source, rule)]:
        menus |= {"source": source, "rule": rule}
        if layer is not None:
            menus["layer"] = min(layers, key=lambda n: abs(n - layer))
            if menus["layer"] != layer:
                difference = (
                    f"Live answer opens at layer {menus['layer']}, the nearest to layer {layer} "
                    "that it can read."
                )
    elif offered:
        difference = f"Live answer lacks the directions of {source}, {rule} rule, and uses others."

    def pages_of(row: Row) -> dict[str, Row]:
        return {"Live answer": menus | {"question": row["question"], "answer": row["response"]}}

    return pages_of, difference


def _steered(run: Run, estimate: Row) -> Row:
    """As much of the estimate's dataset, direction and layer as can be steered."""
    source, probe = estimate["dataset"], estimate["probe"]
    scales = run.records(
        "dose_scales", ["source", "direction", "layer"], dataset=estimate["target"]
    )
    menus: Row = {"dataset": estimate["target"]} if scales else {}
    for row in scales:
        if row["source"] == source and row["direction"] in (probe, f"{probe}_true"):
            menus["direction"] = source, row["direction"]
            if row["layer"] == estimate["layer"]:
                menus["layer"] = row["layer"]
    return menus
