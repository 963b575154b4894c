"""A stored probe on a statement that the visitor types."""

import math

import pandas as pd
import streamlit as st

from probescope.app import markup
from probescope.app.charts.bars import bars
from probescope.app.charts.style import GREY, LABELS
from probescope.app.views import elements as ui
from probescope.app.views.abstention import choose_alpha
from probescope.app.wording import is_baseline, number, p_value, probe_name, probe_order
from probescope.db.reader import Run
from probescope.pipelines.live.model import live_model
from probescope.pipelines.live.probe import TokenScores, Verdict, probe_statement


def show(run: Run) -> None:
    ui.paragraph(
        "Type one statement. The model reads it, and a probe calls it true, false or neither (the "
        "model cannot know) from the activations alone."
    )
    columns = ["dataset", "probe", "layer", "chosen"]
    fits = run.records("fitted_probes", columns, status="ok")
    fits = [row for row in fits if not is_baseline(row)]
    if not fits:
        ui.absent(run, "probes", "Run a study with --statements.")
        return
    first, second, third, fourth = st.columns(4)
    with first:
        dataset = ui.choose("Trained on", (row["dataset"] for row in fits))
    fits = [row for row in fits if row["dataset"] == dataset]
    with second:
        probes = sorted({row["probe"] for row in fits}, key=probe_order)
        probe = ui.choose("Probe", probes, probe_name, scope="live")
    layers = {row["layer"]: row["chosen"] for row in fits if row["probe"] == probe}
    with third:
        best = max(layers, key=layers.__getitem__)
        layer = ui.choose("Layer", sorted(layers), default=best, scope=(dataset, probe))
    with fourth:
        alpha = choose_alpha(run)
    with st.form("statement", border=False):
        text = st.text_input(
            "Statement", "The city of Riga is located in Latvia.", key="typed statement"
        )
        pressed = st.form_submit_button("Probe", type="primary")

    # Once a statement is probed, its verdict follows the menus.
    memory = ui.key("probed", run.info.created_at)
    verdict: Verdict | None = st.session_state.get(memory)
    request = (text if pressed or verdict is None else verdict.text, dataset, probe, layer, alpha)
    if pressed or (verdict and _request(verdict) != request):
        st.session_state.pop(memory, None)
        with st.spinner("Reading the statement. The first time, the model has to load."):
            st.session_state[memory] = probe_statement(run, live_model(run), *request)
    if memory in st.session_state:
        _verdict(st.session_state[memory])


def _request(verdict: Verdict) -> tuple[str, str, str, int, float]:
    return verdict.text, verdict.dataset, verdict.probe, verdict.layer, verdict.alpha


def _verdict(verdict: Verdict) -> None:
    ui.heading("Verdict")
    ui.paragraph(f"“{verdict.text}”")
    kept = ", ".join(verdict.conformal_set) or "empty"
    left, right = st.columns(2, gap="medium")
    with left:
        source = f"{probe_name(verdict.probe)}, {verdict.dataset}, layer {verdict.layer}"
        ui.tiles(
            ("The probe's call", verdict.outcome, source, LABELS.get(verdict.outcome, GREY)),
            ("Conformal set", kept, f"not ruled out at alpha {verdict.alpha:g}", GREY),
        )
        ui.caption(
            "The probe abstains unless exactly one label is left. Conformal p-values: "
            + "; ".join(f"{label}, {p_value(p)}" for label, p in verdict.p_values.items())
            + "."
        )
    with right:
        table = pd.DataFrame(
            {"row": label.capitalize(), "value": p, "text": f"{p:.3f}", "colour": LABELS[label]}
            for label, p in verdict.probabilities.items()
        )
        ui.chart(bars(table, "The probe's probability", maximum=1))
    ui.notice(
        "The conformal guarantee does not hold on typed text: it covers only statements like the "
        f"calibration rows of {verdict.dataset}. The verdict is not a fact check."
    )
    _tokens(verdict.tokens)


def _tokens(tokens: tuple[TokenScores, ...]) -> None:
    ui.heading("Token by token")
    heads = next(list(token.scores) for token in tokens if token.scores)
    columns = [
        (token.text, [_score(token, head, lone=len(heads) == 1) for head in heads])
        for token in tokens
    ]
    st.html(markup.tokens((f"is-{head}" for head in heads), columns))
    ui.caption(
        "Each head's score for each token, which has seen only the text up to itself. A stronger "
        "colour is a higher score, and an outline means that the head's own conformal test says "
        "yes." + (" Orange marks scores below 0, toward false." if len(heads) == 1 else "")
    )


def _score(token: TokenScores, head: str, *, lone: bool) -> markup.Score:
    if token.scores is None:
        return markup.score("not read", GREY, 0.1, outlined=False)
    score = token.scores[head]
    strength = math.tanh(abs(score)) if lone else (1 + math.tanh(score)) / 2
    hue = LABELS["false" if lone and score < 0 else head]
    return markup.score(number(score), hue, strength, outlined=head in token.confident)
