"""What live steering has found so far."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial

import pandas as pd

from probescope.app.charts.live import dose_curve
from probescope.app.charts.style import GREY, colour
from probescope.app.names import plain_direction, sourced_direction
from probescope.app.sections.section import Chart, Section, Sentence, TextTable, Tile, rounded
from probescope.app.sections.steering import EFFECT, LOCALITY, QUESTION, verdict
from probescope.pipelines.analyses.steering.effects import SteeringEffect
from probescope.pipelines.services.live.generation import MAX_NEW_TOKENS, Generation
from probescope.wording import counted, number, span


def result(effect: SteeringEffect) -> Section:
    """The effect and its locality at the chosen dose."""
    did, along, locality = effect.did, effect.along, effect.locality
    bounds = f"95% interval {span(did.low, did.high, 3)}"
    local = f"95% interval {span(locality.low, locality.high, 4)}"
    if did.low is None:
        bounds = local = "no interval: " + ("one statement" if did.n == 1 else "nothing varies")
    return Section(
        tiles=[
            Tile(EFFECT, number(did.beta3, 3), bounds, colour(along.direction)),
            Tile(LOCALITY, number(locality.value, 4), local, GREY),
        ],
        caption=f"{sourced_direction(along.source, along.direction, along.rule)}, layer "
        f"{along.layer}, dose {effect.dose:g}. A dose of 1 is {number(effect.sigma)}: one standard "
        f"deviation of the calibration statements of {effect.dataset} along the direction. The "
        "side effect is how far the probabilities of all other next tokens moved.",
    )


def mean_changes(effect: SteeringEffect) -> Section:
    """The four means that the effect is made of."""
    did = effect.did
    means = [
        {"Tokens": "Correct object", "Added": did.correct_plus, "Subtracted": did.correct_minus},
        {"Tokens": "Random tokens", "Added": did.random_plus, "Subtracted": did.random_minus},
    ]
    caption = "The mean change in log-probability, against no steering. Each statement's is below."
    return Section(table=rounded(means, 3), caption=caption)


def by_dose(curve: Sequence[SteeringEffect], asked: SteeringEffect) -> Section:
    """The effect at each dose so far, beside what random directions reach, and in words at one."""
    first = curve[0]
    name, hue = plain_direction(first.along.direction), colour(first.along.direction)
    # With no dose, the two signs are the same pass.
    rows: list[tuple[float | None, ...]] = [(0.0, 0.0, None, None, 0.0)]
    rows += [(e.dose, e.did.beta3, e.did.low, e.did.high, e.null_reach) for e in curve]
    table = pd.DataFrame(rows, columns=["dose", "value", "low", "high", "null_high"], dtype=float)
    table.insert(4, "null_low", -table["null_high"])
    missing = ", ".join(f"{effect.dose:.3g}" for effect in curve if not effect.nulls)
    compared = "It is not yet compared with random directions"
    if asked.null_p_value is not None:
        compared = verdict(asked.null_p_value, len(asked.nulls), plainly=True)
    sentence = (
        f"At dose {asked.dose:g}, steering moves the correct object by "
        f"{number(asked.did.beta3, 3)} nats against random tokens. {compared}."
    )
    return Section(
        QUESTION,
        sentences=[Sentence(sentence)],
        charts=[Chart(table, partial(dose_curve, name=name, hue=hue, title=EFFECT))],
        caption=f"The effect on {counted(first.did.n, 'statement')}"
        f"{', with 95% intervals' if first.did.low is not None else ''}; positive favours the "
        "correct object. The grey band is what random directions reach when steered as far: a "
        "point outside it ranks in their top 5% (or, with fewer than 19, above them all). The "
        "doses are not corrected for each other."
        + (f" The band is still missing at these doses: {missing}." if missing else ""),
    )


def moves(generation: Generation) -> Section:
    """The next tokens whose probabilities changed most."""
    rows = [
        {"Next token": f"“{move.token}”".replace("\n", "↵")}
        | {name.capitalize(): p for name, p in asdict(move).items() if name != "token"}
        for move in generation.moves
    ]
    caption = f"Probabilities of the token after “{generation.opening}”, the largest change first."
    caption = caption if rows else "Steering moved no token."
    return Section(table=rounded(rows, 4), caption=caption)


def generated(generation: Generation, effect: SteeringEffect) -> Section:
    """What the model writes with and without steering."""
    texts = {
        "None": generation.unsteered,
        "Added": generation.added,
        "Subtracted": generation.subtracted,
    }
    rows = [
        {"Steering": name, f"{generation.opening} …": text.replace("\n", "↵") or "(nothing)"}
        for name, text in texts.items()
    ]
    return Section(
        "What does the model write?",
        table=TextTable(rows),
        caption=f"Up to {MAX_NEW_TOKENS} tokens, always the likeliest. The vector, at dose "
        f"{effect.dose:g}, goes into layer {effect.along.layer}'s output at the opening's last "
        "token and at every token written after it. The effect above steers that one alone.",
    )


def each_statement(effect: SteeringEffect) -> Section:
    """The changes in log-probability that the effect is made of."""
    rows = [
        {
            "Statement": statement.text,
            "Object": statement.object,
            "Correct, added": statement.correct_plus,
            "Correct, subtracted": statement.correct_minus,
            "Random, added": statement.random_plus,
            "Random, subtracted": statement.random_minus,
            "Side effect": statement.locality_kl,
        }
        for statement in effect.statements
    ]
    return Section(table=rounded(rows, 3))
