"""The stored probes on one or two statements that the visitor types."""

import math
from collections.abc import Sequence

import pandas as pd
import streamlit as st

from probescope.app import markup
from probescope.app.charts.bars import bars
from probescope.app.charts.live import token_layers
from probescope.app.charts.style import GREY, LABELS
from probescope.app.names import counted, is_baseline, number, p_value, probe_name, probe_order
from probescope.app.pages.abstention import choose_alpha
from probescope.app.sections import glossary
from probescope.app.widgets import elements as ui
from probescope.app.widgets import live_work
from probescope.db.reader import Run
from probescope.pipelines.live.limits import SHARED, check_typed
from probescope.pipelines.live.probe import (
    UNFAMILIAR_P,
    ProbedStatement,
    TokenScores,
    Verdict,
    read_statements,
)
from probescope.pipelines.live.stored_probes import StoredProbes, stored_probes

_MAPPED_TOKENS = 60


def show(run: Run) -> None:
    ui.paragraph(
        "Type a statement, and a second one if you want to compare. The model reads it, and each "
        "probe calls it true, false or neither (the model cannot know) from the activations alone."
    )
    ui.glossary(glossary.PROBES)
    fits = run.records("fitted_probes", ["dataset", "probe", "layer", "chosen"], status="ok")
    fits = [row for row in fits if not is_baseline(row)]
    if not fits:
        ui.absent(run, "probes", "Run a study with --statements.")
        return
    first, second, third, fourth = st.columns(4)
    with first:
        dataset = ui.choose("Trained on", (row["dataset"] for row in fits), parameter="dataset")
    fits = [row for row in fits if row["dataset"] == dataset]
    probes = sorted({row["probe"] for row in fits}, key=probe_order)
    with second:
        probe = ui.choose("Probe", probes, probe_name, scope="live")
    layers = {row["layer"]: row["chosen"] for row in fits if row["probe"] == probe}
    with third:
        best = max(layers, key=layers.__getitem__)
        layer = ui.choose("Layer", sorted(layers), default=best, scope=(dataset, probe))
    with fourth:
        alpha = choose_alpha(run)

    if probed := _probed(run, dataset):
        stored = stored_probes(run, dataset)
        verdicts = [each.verdict(stored, probe, layer, alpha) for each in probed]
        _verdicts(verdicts, stored)
        _every_probe(probed, stored, probes, alpha)
        _layers(probed, stored, probe, sorted(layers))
        _tokens(verdicts)


def _probed(run: Run, dataset: str) -> list[ProbedStatement]:
    """Once statements are probed, their verdicts follow the menus."""
    typed = live_work.Typed(
        "probe", {"text": "The city of Riga is located in Latvia.", "compare": ""}
    )
    with st.form("statements", border=False):
        left, right = st.columns(2)
        text = left.text_input("Statement", key=typed.key("text"), persist_state="session")
        compare = right.text_input(
            "Compare with (optional)", key=typed.key("compare"), persist_state="session"
        )
        pressed = st.form_submit_button("Probe", type="primary", key=typed.button)
    live_work.say_which_model(run, f"A statement may have {SHARED.characters} characters.")
    status = live_work.Status()

    memory, source = ui.key("probed"), (dataset, run.version)
    remembered: tuple[object, list[ProbedStatement]] = st.session_state.get(memory, (source, []))
    if pressed or typed.may_start(run, SHARED.characters):
        texts = [text, compare] if compare.strip() else [text]
    elif typed.arrived:
        st.session_state.pop(memory, None)
        return []
    elif remembered[0] == source:
        return remembered[1]
    else:
        texts = [each.text for each in remembered[1]]
    st.session_state.pop(memory, None)
    for each in texts:
        check_typed("statement", each, live_work.limits().characters)
    typed.keep(dict(zip(("text", "compare"), texts, strict=False)))
    probed = live_work.once(
        run, lambda model: read_statements(stored_probes(run, dataset), model, texts), status
    )
    st.session_state[memory] = source, probed
    return probed


def _verdicts(verdicts: Sequence[Verdict], stored: StoredProbes) -> None:
    ui.heading("Verdict")
    columns = st.columns(2, gap="medium")
    for column, verdict in zip(columns, verdicts, strict=False):
        with column:
            _call(verdict, stored)
        with column if len(verdicts) == 2 else columns[1]:
            table = pd.DataFrame(
                {"row": label.capitalize(), "value": p, "text": f"{p:.3f}", "colour": LABELS[label]}
                for label, p in verdict.probabilities.items()
            )
            ui.chart(bars(table, "The probe's probability", maximum=1), table[["row", "value"]])
    ui.caption(
        "The probe abstains unless exactly one label is left. The conformal guarantee does not "
        f"hold on typed text: it covers only statements like the calibration rows of "
        f"{stored.dataset}. The verdict is not a fact check."
    )


def _call(verdict: Verdict, stored: StoredProbes) -> None:
    ui.paragraph(f"“{verdict.text}”")
    source = f"{probe_name(verdict.probe)}, {verdict.dataset}, layer {verdict.layer}"
    kept = ", ".join(verdict.conformal_set) or "empty"
    ui.tiles(
        ("The probe's call", verdict.outcome, source, LABELS.get(verdict.outcome, GREY)),
        ("Conformal set", kept, f"not ruled out at alpha {verdict.alpha:g}", GREY),
    )
    p_values = "; ".join(f"{label}, {p_value(p)}" for label, p in verdict.p_values.items())
    ui.caption(f"Conformal p-values: {p_values}.")
    if stored.familiarity is None:
        ui.caption("This run cannot tell yet whether the text is like the calibration rows.")
        return
    count = len(stored.familiarity[1].distances)
    rows = f"the {counted(count, 'calibration row')} of {stored.dataset}"
    p = p_value(verdict.familiarity_p).replace(" ", "\N{NO-BREAK SPACE}")
    if verdict.unfamiliar:
        ui.notice(
            f"This text is unlike {rows} ({p}), so its verdict may mean little. About "
            f"{UNFAMILIAR_P:.0%} of that dataset's own statements get this warning.",
            "warning",
        )
    elif 1 / (count + 1) > UNFAMILIAR_P:
        ui.caption(f"Too few rows to tell whether the text is like {rows}.")
    else:
        ui.caption(f"The text does not stand out from {rows} ({p}).")


def _every_probe(
    probed: Sequence[ProbedStatement], stored: StoredProbes, probes: Sequence[str], alpha: float
) -> None:
    ui.heading("Every probe")
    for column, statement in zip(st.columns(len(probed), gap="medium"), probed, strict=True):
        verdicts = [
            statement.verdict(stored, probe, stored.chosen[probe], alpha)
            for probe in probes
            if probe in stored.chosen
        ]
        rows = [
            {"Probe (layer)": f"{probe_name(v.probe)} ({v.layer})", "Call": v.outcome}
            | {label.capitalize(): v.probabilities.get(label) for label in LABELS}
            for v in verdicts
        ]
        with column:
            _name(statement.text, probed)
            ui.table([{name: _cell(cell) for name, cell in row.items()} for row in rows], rows)
    ui.caption(
        "Each probe at its best layer, with its probability of each label. A dash marks a label "
        "that the probe was not trained on, so it calls even nonsense true or false, or abstains."
    )


def _cell(value: object) -> object:
    return "\N{EN DASH}" if value is None else f"{value:.2f}" if isinstance(value, float) else value


def _layers(
    probed: Sequence[ProbedStatement], stored: StoredProbes, probe: str, layers: Sequence[int]
) -> None:
    ui.heading("Tokens and layers")
    for column, statement in zip(st.columns(len(probed), gap="medium"), probed, strict=True):
        tokens = [piece.strip() or "·" for piece in statement.pieces[statement.unread :]]
        shown = range(len(tokens))[-_MAPPED_TOKENS:]
        rows = []
        for layer in layers:
            chances = statement.so_far(stored, probe, layer)
            for at in shown:
                chance, label = max((each[at], label) for label, each in chances.items())
                rows.append((at, tokens[at], layer, label.capitalize(), chance))
        table = pd.DataFrame(rows, columns=["position", "token", "layer", "series", "probability"])
        with column:
            _name(statement.text, probed)
            ui.chart(token_layers(table), table)
            if len(shown) < len(tokens):
                ui.caption(f"The last {len(shown)} of {len(tokens)} tokens.")
    ui.caption(
        f"What {probe_name(probe)} at each layer would say if the statement ended at each token: "
        "the likeliest label (T, F or N), its probability in percent, and a stronger colour the "
        "surer it is. The last row is the whole statement. Probes were trained on whole "
        "statements, so the rows above it are a rough guide."
        + " The first token is never read."
        * bool(probed[0].unread)
    )


def _tokens(verdicts: Sequence[Verdict]) -> None:
    ui.heading("Token by token")
    heads = next(list(token.scores) for token in verdicts[0].tokens if token.scores)
    for verdict in verdicts:
        columns = [
            (token.text, [_score(token, head, lone=len(heads) == 1) for head in heads])
            for token in verdict.tokens
        ]
        st.html(markup.tokens((f"is-{head}" for head in heads), columns))
    ui.caption(
        f"Each head's score at layer {verdicts[0].layer} for each token, which has seen only the "
        "text up to itself. A stronger colour is a higher score, and an outline means that the "
        "head's own conformal test says yes."
        + (" Orange marks scores below 0, toward false." if len(heads) == 1 else "")
    )


def _score(token: TokenScores, head: str, *, lone: bool) -> markup.Score:
    if token.scores is None:
        return markup.score("not read", GREY, 0.1, outlined=False)
    score = token.scores[head]
    strength = math.tanh(abs(score)) if lone else (1 + math.tanh(score)) / 2
    hue = LABELS["false" if lone and score < 0 else head]
    return markup.score(number(score), hue, strength, outlined=head in token.confident)


def _name(text: str, probed: Sequence[ProbedStatement]) -> None:
    if len(probed) > 1:
        ui.paragraph(f"“{text}”")
