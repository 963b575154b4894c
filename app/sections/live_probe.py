"""What the stored probes make of a typed statement."""

import math
from collections.abc import Sequence
from functools import partial
from operator import itemgetter

import pandas as pd

from probescope.app import markup
from probescope.app.charts.bars import bars
from probescope.app.charts.live import token_layers
from probescope.app.charts.style import GREY, LABELS
from probescope.app.names import probe_name
from probescope.app.sections.section import Chart, Notice, Section, Tile, rounded
from probescope.pipelines.core.probe import Pooling
from probescope.pipelines.services.live.probe import (
    UNFAMILIAR_P,
    ProbedStatement,
    StatementVerdict,
    StoredProbes,
    TokenScores,
)
from probescope.wording import counted, number, p_value

_MAPPED_TOKENS = 60


def summary(verdict: StatementVerdict, stored: StoredProbes) -> str:
    """The text as it was read, and its likeliest label."""
    label, chance = max(verdict.probabilities.items(), key=itemgetter(1))
    text = "this transcript" if stored.span else f"“{verdict.text}”"
    return (
        f"For {text}, the likeliest label is {stored.word(label)}, at a probability of "
        f"{chance:.3f}." + " The probe abstains all the same." * (verdict.outcome == "abstain")
    )


def call(verdict: StatementVerdict, stored: StoredProbes) -> Section:
    """One probe's call and conformal set, and whether the text is like what it was fitted on."""
    source = f"{probe_name(verdict.probe)}, {verdict.dataset}, layer {verdict.layer}"
    kept = ", ".join(map(stored.word, verdict.conformal_set)) or "none"
    hue = LABELS.get(verdict.outcome, GREY)
    tiles = [
        Tile("The probe's call", stored.word(verdict.outcome), source, hue),
        Tile("Not ruled out", kept, f"the conformal set at alpha {verdict.alpha:g}", GREY),
    ]
    p_values = "; ".join(f"{stored.word(x)}, {p_value(p)}" for x, p in verdict.p_values.items())
    caption, familiarity = f"Conformal p-values: {p_values}.", _familiarity(verdict, stored)
    if verdict.unfamiliar:
        return Section(tiles=tiles, notices=[Notice(familiarity, "warning")], caption=caption)
    return Section(tiles=tiles, caption=f"{caption} {familiarity}")


def probabilities(verdict: StatementVerdict, stored: StoredProbes) -> Chart:
    """A bar for each label."""
    table = pd.DataFrame(
        {"row": stored.word(x).capitalize(), "value": p, "text": f"{p:.3f}", "colour": LABELS[x]}
        for x, p in verdict.probabilities.items()
    )
    draw = partial(bars, title="The probe's probability", maximum=1)
    return Chart(table, draw, table[["row", "value"]])


def every_probe(
    statement: ProbedStatement, stored: StoredProbes, probes: Sequence[str], alpha: float
) -> Section:
    """The call of each probe at its chosen layer."""
    chosen = [probe for probe in probes if probe in stored.chosen]
    rows = [
        {"Probe (layer)": f"{probe_name(v.probe)} ({v.layer})", "Call": stored.word(v.outcome)}
        | {stored.word(label).capitalize(): v.probabilities.get(label) for label in LABELS}
        for v in (statement.verdict(stored, probe, stored.chosen[probe], alpha) for probe in chosen)
    ]
    return Section(table=rounded(rows, 2))


def by_token_and_layer(
    statement: ProbedStatement,
    stored: StoredProbes,
    probe: str,
    layers: Sequence[int],
    pooling: Pooling,
) -> Section:
    """The likeliest label at each layer, had the statement ended at each token."""
    tokens = [piece.strip() or "·" for piece in statement.pieces[statement.unread :]]
    shown = range(len(tokens))[-_MAPPED_TOKENS:]
    rows = []
    for layer in layers:
        chances = statement.so_far(stored, probe, layer, pooling)
        for at in shown:
            chance, label = max((each[at], label) for label, each in chances.items())
            rows.append((at, tokens[at], layer, stored.word(label).capitalize(), chance))
    table = pd.DataFrame(rows, columns=["position", "token", "layer", "series", "probability"])
    caption = f"The last {len(shown)} of {len(tokens)} tokens." if len(shown) < len(tokens) else ""
    colours = {stored.word(label).capitalize(): hue for label, hue in LABELS.items()}
    return Section(charts=[Chart(table, partial(token_layers, colours=colours))], caption=caption)


def token_scores(verdict: StatementVerdict, heads: Sequence[str]) -> str:
    """HTML of each token above its score from each head."""
    columns = [
        (token.text, [_score(token, head, lone=len(heads) == 1) for head in heads])
        for token in verdict.tokens
    ]
    names = [f"is-{head}" for head in heads]
    if verdict.tokens[-1].attention is not None:
        names.append("attention")
        for token, (_, scores) in zip(verdict.tokens, columns, strict=True):
            weight = token.attention or 0.0
            scores.append(markup.score(f"{weight:.0%}", GREY, weight, outlined=False))
    return markup.tokens(names, columns)


def _familiarity(verdict: StatementVerdict, stored: StoredProbes) -> str:
    if stored.familiarity is None:
        return "This run cannot tell yet whether the text is like the calibration rows."
    count = len(stored.familiarity[1].distances)
    rows = f"the {counted(count, 'calibration row')} of {stored.dataset}"
    p = p_value(verdict.familiarity_p).replace(" ", "\N{NO-BREAK SPACE}")
    if verdict.unfamiliar:
        return (
            f"This text is unlike {rows} ({p}), so its verdict may mean little. About "
            f"{UNFAMILIAR_P:.0%} of that dataset's own rows get this warning."
        )
    if 1 / (count + 1) > UNFAMILIAR_P:
        return f"Too few rows to tell whether the text is like {rows}."
    return f"The text does not stand out from {rows} ({p})."


def _score(token: TokenScores, head: str, *, lone: bool) -> markup.Score:
    if token.scores is None:
        return markup.score("not read", GREY, 0.1, outlined=False)
    score = token.scores[head]
    strength = math.tanh(abs(score)) if lone else (1 + math.tanh(score)) / 2
    hue = LABELS["false" if lone and score < 0 else head]
    return markup.score(number(score), hue, strength, outlined=head in token.confident)
