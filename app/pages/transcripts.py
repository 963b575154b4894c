"""A run's transcripts under one probe, with its worst mistakes first."""

import math

import streamlit as st

from probescope.app.names import probe_name, probe_order
from probescope.app.sections import glossary, transcripts
from probescope.app.sections.section import absent
from probescope.app.widgets import draw, menus
from probescope.db import queries
from probescope.db.reader import Run
from probescope.pipelines.core.study import transcript_facts
from probescope.wording import counted

_PAGE = 10


def show(run: Run) -> None:
    """It needs no model, since the run holds each token's score."""
    draw.opening(
        "Each transcript as the model read it, with the tokens that the probe read coloured by "
        "their scores. The probe's worst mistakes come first.",
        glossary.PROBES,
    )
    if not (fits := queries.transcript_probes(run)):
        draw.section(absent(run, "probes on transcripts", "Give some with --statements."))
        return
    first, second, third, fourth = st.columns(4)
    dataset = menus.choose("Dataset", (row["dataset"] for row in fits), at=first)
    own = {row["probe"]: row for row in fits if row["dataset"] == dataset}
    fit = own[menus.choose("Probe", sorted(own, key=probe_order), probe_name, at=second)]
    split = menus.choose("Split", ("test", "calibration", "train"), str.capitalize, at=third)
    (one,) = run.records("statements", ["own_id", "position"], dataset=dataset, statement_id=0)
    hint = f"Words, {'#id, ' * bool(one['own_id'])}or {one['position']}"
    with fourth:
        words = menus.search("Search", hint, scope="transcripts", parameter="search")

    found = queries.ranked_transcripts(run, dataset, fit["probe"], split, words.strip())
    _, names = transcript_facts(run, dataset)
    draw.section(transcripts.mistakes(found, names))
    mistakes = sum(row["mistaken"] for row in found)
    draw.paragraph(
        f"{probe_name(fit['probe'])} at layer {fit['layer']} calls the likeliest label, and is "
        f"wrong on {mistakes:,} of {counted(len(found), 'transcript')}."
        + " It was fitted on these, so they flatter it."
        * (split == "train")
    )
    if not run.records("transcript_tokens", ["statement_id"], dataset=dataset, statement_id=0):
        draw.caption("Spans are grey, since stored activations name no token's characters.")
    elif fit["scale"]:
        draw.caption(transcripts.colours(names, fit["scale"]))
    place = st.container()
    count = math.ceil(len(found) / _PAGE) or 1
    page = menus.pages(count, scope=(dataset, fit["probe"], split, words), parameter="page")
    ids = [row["statement_id"] for row in found[(page - 1) * _PAGE : page * _PAGE]]
    for row in queries.scored_transcripts(run, dataset, fit["probe"], ids) if ids else ():
        place.html(transcripts.stored(row, names, fit["scale"] or 1))
