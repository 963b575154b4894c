"""Opening a listed row in the live pages, with the probe or the directions that it was seen by."""

from collections.abc import Callable
from typing import TypeAlias

import pandas as pd
import streamlit as st

from probescope.app.names import Row, probe_name
from probescope.db import queries
from probescope.db.reader import Run
from probescope.pipelines.core.study import transcript_facts
from probescope.pipelines.services.live.answer import axes_for

# From a row to the pages that can open it, each with its link's parameters.
LivePages: TypeAlias = Callable[[Row], dict[str, Row]]


def of_statements(run: Run, estimate: Row, alpha: float | None) -> tuple[LivePages, str]:
    """For the test statements of a row of `probe_metrics`, called at `alpha` or never abstaining.

    Also says how the page that opens will differ from the list, if it will.
    """
    if transcript_facts(run, estimate["target"])[0]:
        return _of_transcripts(run, estimate)
    probed, difference = _probed(run, estimate, alpha)
    steered = _steered(run, estimate)

    def pages_of(row: Row) -> dict[str, Row]:
        text, start, end = row["text"], row["object_start"], row["object_end"]
        pages = {"Live probe": probed | {"text": text}} if probed else {}
        # Steering takes a true statement, with its object, and nothing else, in square brackets.
        marked: bool = pd.notna(start) and pd.notna(end) and not set(text) & set("[]\n")
        if row["label"] == "true" and marked:
            start, end = int(start), int(end)
            typed = f"{text[:start]}[{text[start:end]}]{text[end:]}"
            pages["Live steering"] = steered | {"text": typed}
        return pages

    return pages_of, difference if "Live probe" in st.session_state["pages"] else ""


def _of_transcripts(run: Run, estimate: Row) -> tuple[LivePages, str]:
    target, probe = estimate["target"], estimate["probe"]
    scored = {(r["dataset"], r["probe"]): r["layer"] for r in queries.transcript_probes(run)}
    menus = {"dataset": target} | ({"probe": probe} if (target, probe) in scored else {})
    placed = run.records("statements", ["statement_id", "position"], dataset=target)
    positions = {row["statement_id"]: row["position"] for row in placed}
    same = (
        estimate["dataset"] == target
        and estimate["own_pooling"]
        and scored.get((target, probe), -1) == estimate["layer"]
    )
    difference = (
        f"Transcripts shows only probes trained on {target}, each at its chosen layer and scored "
        "as it was fitted, so its numbers will differ from these."
    )
    return (
        lambda row: {"Transcripts": menus | {"search": positions[row["statement_id"]]}},
        "" if same else difference,
    )


def _probed(run: Run, estimate: Row, alpha: float | None) -> tuple[Row, str]:
    """The menus of Live probe that give the estimate's own numbers, or the nearest to them."""
    dataset, probe, layer = estimate["dataset"], estimate["probe"], estimate["layer"]
    offered = queries.live_probes(run, dataset)
    if not offered:
        return {}, ""
    menus = {"dataset": dataset} | ({} if alpha is None else {"alpha": alpha})
    if not any((row["probe"], row["layer"]) == (probe, layer) for row in offered):
        return menus, (
            f"Live probe cannot run {probe_name(probe)}. It opens a row with another probe trained "
            f"on {dataset}, so its numbers will differ from these."
        )
    menus |= {"probe": probe, "layer": layer, "scored-on": estimate["pooling"]}
    abstains = (
        "Live probe gives the same probabilities, but it may abstain, and this list never does."
    )
    return menus, abstains if alpha is None else ""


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
