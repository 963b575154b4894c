"""The stored probes on one or two statements that the visitor types."""

from collections.abc import Callable, Sequence

import streamlit as st

from probescope.app.names import probe_name, probe_order
from probescope.app.sections import glossary, live_probe, transcripts
from probescope.app.sections.section import Section, absent
from probescope.app.widgets import choices, draw, live_work, menus
from probescope.db import queries
from probescope.db.reader import Run
from probescope.pipelines.analyses.veracity.token_scores import token_log_odds
from probescope.pipelines.core.probe import Pooling
from probescope.pipelines.services.live.limits import SHARED, check_probed
from probescope.pipelines.services.live.probe import (
    ProbedStatement,
    StatementVerdict,
    StoredProbes,
    read_statements,
    stored_probes,
)

_STATEMENT = {"text": "The city of Riga is located in Latvia.", "compare": ""}
_TRANSCRIPT = {"text": "User: In which country is the city of Riga?\nAssistant: It is in Peru."}


def show(run: Run) -> None:
    """Probe the typed statements when the button is pressed."""
    draw.opening(
        "Type a statement. The model reads it, and a probe calls it true, false or neither (the "
        "model cannot know) from the activations alone.",
        glossary.PROBES,
    )
    fits = queries.live_probes(run)
    if not fits:
        draw.section(absent(run, "probes", "Run a study with --statements."))
        return
    first, second, third, fourth, fifth = st.columns([3, 4, 2, 3, 4])
    datasets = (row["dataset"] for row in fits)
    dataset = menus.choose("Trained on", datasets, at=first, parameter="dataset")
    fits = [row for row in fits if row["dataset"] == dataset]
    probes = sorted({row["probe"] for row in fits}, key=probe_order)
    probe = menus.choose("Probe", probes, probe_name, at=second, scope="live")
    layers = {row["layer"]: row["chosen"] for row in fits if row["probe"] == probe}
    best = max(layers, key=layers.__getitem__)
    layer = menus.choose("Layer", sorted(layers), at=third, default=best, scope=(dataset, probe))
    stored = stored_probes(run, dataset)
    pooling = choices.scored_on(stored.fits[probe, layer].calibrations, fourth, ("live", probe))
    alpha = choices.alpha(run, fifth)
    if not (probed := _probed(run, dataset, transcript=bool(stored.span))):
        return

    verdicts = [each.verdict(stored, probe, layer, alpha, pooling) for each in probed]
    if stored.span:
        _transcript(run, probed[0], stored, probe, layer, pooling)
    _verdicts(verdicts, stored)
    draw.heading("Where does the probe make up its mind?")
    _for_each(
        probed, lambda s: live_probe.by_token_and_layer(s, stored, probe, sorted(layers), pooling)
    )
    noun = queries.row_noun(run, dataset)
    draw.caption(
        f"What {probe_name(probe)} at each layer would say if the {noun} ended at each token: "
        "the likeliest label's first letter, its probability in percent, and a stronger colour "
        f"the surer it is. The last row is the whole {noun}. Probes were trained on whole "
        f"{noun}s, so the rows above it are a rough guide."
        + " The first token is never read."
        * bool(probed[0].unread)
    )
    with st.expander("What every probe says"):
        _for_each(probed, lambda each: live_probe.every_probe(each, stored, probes, alpha))
        draw.caption(
            "Each probe at its best layer and scored as it was fitted, with its probability of "
            "each label. A dash marks a label that the probe was not trained on, so it calls even "
            "nonsense true or false, or abstains."
        )
    if not stored.span:
        with st.expander("The score of each token"):
            _tokens(verdicts)


def _probed(run: Run, dataset: str, *, transcript: bool) -> list[ProbedStatement]:
    """Once statements are probed, their verdicts follow the menus."""
    kind = "transcript" if transcript else "statement"
    typed = live_work.Typed(
        kind if transcript else "probe", _TRANSCRIPT if transcript else _STATEMENT
    )
    with st.form("statements", border=False):
        if transcript:
            label = "Transcript: System:, User: and Assistant: lines, or a JSON list of messages"
            text = st.text_area(label, key=typed.key("text"), persist_state="session", height=140)
            compare = ""
        else:
            left, right = st.columns(2)
            text = left.text_input("Statement", key=typed.key("text"), persist_state="session")
            compare = right.text_input(
                "Compare with (optional)", key=typed.key("compare"), persist_state="session"
            )
        pressed = live_work.submit(run, "Probe", typed.button)
    most = SHARED.conversation_characters if transcript else SHARED.characters
    live_work.say_which_model(run, f"A {kind} may have {most:,} characters.")
    status = live_work.Status()

    memory, source = menus.key("probed", transcript), (dataset, run.version)
    remembered: tuple[object, list[ProbedStatement]] = st.session_state.get(memory, (source, []))
    if pressed or typed.may_start(run, SHARED.characters):
        texts = [text, compare] if compare.strip() else [text]
    elif typed.outdated:
        st.session_state.pop(memory, None)
        return []
    elif remembered[0] == source:
        return remembered[1]
    else:
        texts = [each.text for each in remembered[1]]
    st.session_state.pop(memory, None)
    for each in texts:
        check_probed(each, live_work.limits(), transcript=transcript)
    typed.keep(dict(zip(("text", "compare"), texts, strict=False)))
    probed = live_work.once(
        run, lambda model: read_statements(stored_probes(run, dataset), model, texts), status
    )
    st.session_state[memory] = source, probed
    return probed


def _transcript(
    run: Run,
    probed: ProbedStatement,
    stored: StoredProbes,
    probe: str,
    layer: int,
    pooling: Pooling,
) -> None:
    scored = probed.scores[probe, layer][pooling]
    scores = token_log_odds(stored.fits[probe, layer].probe, scored).tolist()
    scales = {(x["dataset"], x["probe"]): x["scale"] for x in queries.transcript_probes(run)}
    scale = scales.get((stored.dataset, probe)) or 1
    st.html(transcripts.conversation(probed.example, probed.places, scores, scale))
    draw.caption(transcripts.colours(stored.label_names, scale))


def _verdicts(verdicts: Sequence[StatementVerdict], stored: StoredProbes) -> None:
    draw.heading("What does the probe say?")
    columns = st.columns(2, gap="medium")
    for column, verdict in zip(columns, verdicts, strict=False):
        with column:
            draw.paragraph(said := live_probe.summary(verdict, stored))
            draw.chart(live_probe.probabilities(verdict, stored), of=Section(caption=said))
        with column if len(verdicts) == 2 else columns[1]:
            draw.section(live_probe.call(verdict, stored))
    draw.caption(
        "The probe abstains unless exactly one label is left. The conformal guarantee does not "
        f"hold on typed text: it covers only texts like the calibration rows of "
        f"{stored.dataset}. The verdict is not a fact check."
    )


def _for_each(
    probed: Sequence[ProbedStatement], section: Callable[[ProbedStatement], Section]
) -> None:
    for column, statement in zip(st.columns(len(probed), gap="medium"), probed, strict=True):
        with column:
            if len(probed) > 1:
                draw.paragraph(f"“{statement.text}”")
            draw.section(section(statement))


def _tokens(verdicts: Sequence[StatementVerdict]) -> None:
    heads = next(list(token.scores) for token in verdicts[0].tokens if token.scores)
    for verdict in verdicts:
        st.html(live_probe.token_scores(verdict, heads))
    draw.caption(
        f"Each head's score at layer {verdicts[0].layer} for each token, which has seen only the "
        "text up to itself. A stronger colour is a higher score, and an outline means that the "
        "head's own conformal test says yes."
        + (" Orange marks scores below 0, toward false." if len(heads) == 1 else "")
        + " A token counts in the verdict only as far as it gets attention."
        * (verdicts[0].tokens[-1].attention is not None)
    )
