"""What steering does to a statement's object and to the model's judgement, and over all runs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import cast

import pandas as pd

from probescope.app.charts.forest import among_nulls, forest, headed_forest
from probescope.app.charts.style import CONTRAST, DELTA, GREY, colour
from probescope.app.names import Row, plain_direction, sourced_direction
from probescope.app.sections.section import (
    Chart,
    Section,
    Sentence,
    TextTable,
    estimate,
    measured,
    refusals,
)
from probescope.probes.estimate import SPECIFIC_P, null_reach, steering_verdict
from probescope.wording import NOT_ESTIMABLE, bracketed, counted, listed, number, p_value

EXPLANATION = (
    "Does the model use a direction? We add it just before the object of a true statement "
    "(“Riga is in … Latvia”), then subtract it, and see how far the correct object moves."
)
QUESTION = "Does steering beat random directions?"
EFFECT = "Effect on the object (β3), in nats"
LOCALITY = "Side effect (locality KL), in nats"
_STANDARDISED = "Standardised effect (signed NIE)"
JUDGEMENTS = "Does steering change the model's judgement?"
_HOW_TO_READ = (
    "Grey ticks are random directions steered as far. Each row is scaled so that the shaded band "
    "is their reach: a point outside it ranks in their top 5% (or, with fewer than 19, above them "
    "all), uncorrected for the number of rows. Lines are 95% intervals, and the largest effect "
    "comes first."
)
_SERIES = ("Beats random directions", "Not shown to beat them")
_PLAINLY = {
    "specific": "That is more than random directions do",
    "not specific": "That does not stand out from what random directions do",
    "too few random directions to tell": "There are too few random directions to tell",
}

family_of = itemgetter("direction", "domain", "dose")  # of a row of a `Pooled` table


def verdict(null_p_value: float, nulls: int, *, plainly: bool = False) -> str:
    """Whether an effect is specific, among so many random directions. `plainly` avoids the word."""
    outcome = steering_verdict(null_p_value, nulls)
    among = f"{p_value(null_p_value)} among {counted(nulls, 'random direction')}, uncorrected"
    return f"{_PLAINLY[outcome] if plainly else outcome} ({among})"


def specificity(rows: Sequence[Row]) -> Section:
    """The representative layers, from one dataset's rows of `steering_estimates`."""
    refused = refusals(rows, lambda row: f"{_along(row)}, dose {row['dose']:g}")
    if not (chosen := [row for row in measured(rows) if row["representative"]]):
        return Section(refusals=refused)
    return replace(
        _against_nulls(chosen, "beta3", "null_beta3", "statement"),
        title=QUESTION,
        caption="The effect (β3) is how much more log-probability the correct object gains than "
        "random tokens do, from adding over subtracting. It is measured on "
        f"{counted(chosen[0]['n'], 'true held-out statement')}, at the layer with the median "
        f"effect among a direction's best layers. {_HOW_TO_READ}",
        refusals=refused,
    )


def judgements(rows: Sequence[Row]) -> Section:
    """From the rows of `judgement_steering` for one source and rule."""
    refused = refusals(rows, lambda row: plain_direction(row["direction"]))
    if not (known := measured(rows)):
        return Section(JUDGEMENTS, refusals=refused)
    shown = _against_nulls(known, "effect", "null_effects", "answer")
    return replace(
        shown,
        title=JUDGEMENTS,
        sentences=[*shown.sentences, *_lead(known)],
        caption=f"Each direction of {rows[0]['source']} ({rows[0]['rule']} rule), refitted without "
        "the steered questions, is added to, then subtracted from, the answer's last token. The "
        f"effect is the change in the log-odds of Yes against No. {_HOW_TO_READ}",
        refusals=refused,
    )


def by_layer(rows: Sequence[Row]) -> Section:
    """From the measured rows of `steering_estimates` for one dataset and direction."""
    rows = sorted(rows, key=itemgetter("layer", "dose"))
    table = pd.DataFrame(rows).filter(regex="^(beta3|low|high|locality_.*)$")
    table["row"] = [f"Layer {row['layer']}" for row in rows]
    table["series"] = [f"Dose {row['dose']:g}" for row in rows]
    doses = sorted({row["dose"] for row in rows})
    hues = {f"Dose {dose:g}": GREY for dose in doses}  # Each has its own shape and lane.
    hues[f"Dose {doses[-1]:g}"] = colour(rows[0]["direction"])
    locality = table.assign(
        value=table["locality_kl"], low=table["locality_low"], high=table["locality_high"]
    )
    lines = [
        {
            "Layer": f"{row['layer']}{' (representative)' if row['representative'] else ''}",
            "Dose": f"{row['dose']:g}",
            "Effect (β3)": estimate(row, "beta3", digits=3),
            "Clustered t test": p_value(row["p_value"]),
            "Standardised (NIE)": number(row["nie"]),
            "Side effect": estimate(row, "locality_kl", "locality_", 4),
            **{f"β{index}": number(row[f"beta{index}"], 3) for index in range(3)},
        }
        for row in rows
    ]
    draw = partial(forest, colours=hues, row_height=max(42, 18 * len(doses)))
    return Section(
        charts=[
            Chart(table.assign(value=table["beta3"]), partial(draw, title=EFFECT), rows),
            Chart(locality, partial(draw, title=LOCALITY), rows),
        ],
        caption=f"{counted(rows[0]['n'], 'statement')}, with 95% intervals. A dose of 1 is one "
        "standard deviation of the calibration statements along the direction. The side effect is "
        "how far the other next-token probabilities move. In the numbers, NIE is the size of β3 in "
        "residual standard deviations; β0 to β2 are the regression's other coefficients.",
        table=TextTable(lines, rows),
    )


def family_name(direction: str, domain: str, dose: float) -> str:
    """What effects are pooled by."""
    name = sourced_direction(domain, direction, None) if domain else plain_direction(direction)
    return f"{name}, dose {dose:g}"


def pooled_family(configurations: pd.DataFrame, family: Row) -> Section:
    """One row of a `Pooled` summary, under the configurations that it pools."""
    rows: list[Row] = [
        row | {"row": _configuration(row), "series": "One model and dataset"}
        for row in cast(list[Row], configurations.to_dict("records"))
        if family_of(row) == family_of(family)
    ]
    rows.sort(key=lambda row: -abs(row["signed_nie"]))
    name = f"Pooled, {counted(family['n'], 'configuration')}"
    rows.append(family | {"row": name, "series": "Pooled"})
    columns = {"signed_nie": "value", "signed_nie_low": "low", "signed_nie_high": "high"}
    table = pd.DataFrame(rows)[["row", "series", *columns]].rename(columns=columns)
    hues = {"One model and dataset": colour(family["direction"]), "Pooled": DELTA}
    sentence = (
        f"The pooled effect is {estimate(family, 'signed_nie', 'signed_nie_')}, and it beats "
        f"random directions in {family['specific']} of {counted(family['n'], 'configuration')}."
    )
    return Section(
        sentences=[Sentence(sentence)],
        charts=[Chart(table, partial(headed_forest, colours=hues, title=_STANDARDISED))],
        caption="A configuration is one model and dataset. The standardised effect is β3 in "
        "residual standard deviations: positive favours the correct object. Lines are 95% "
        "intervals.",
    )


def pooled_summary(families: Sequence[Row], repeats: int) -> Section:
    """Every row of a `Pooled` summary, which left out so many repeated estimates."""
    families = sorted(families, key=lambda row: -abs(row["signed_nie"]))
    lines = [
        {
            "Direction and dose": family_name(*family_of(row)),
            _STANDARDISED: estimate(row, "signed_nie", "signed_nie_"),
            "Its size (NIE)": estimate(row, "nie", "nie_"),
            "Spread (τ²)": number(row["nie_tau2"], 3) if row["n"] > 1 else "needs two",
            "Significant": _rate(row, "success"),
            "Significant and positive": _rate(row, "positive"),
            "Beats random directions": _rate(row, "specific"),
            "Random directions: NIE": number(row["null_nie"]),
            "Random directions: significant": f"{row['null_success_rate']:.0%}",
        }
        for row in families
    ]
    caption = (
        "A configuration is one model and dataset, at its representative layer. Pooling is "
        "DerSimonian-Laird, with Knapp and Hartung's interval unless the normal one is wider, and "
        "τ² is the variance between configurations. Significant means the clustered t test after "
        "Benjamini-Hochberg at 0.05, with a Clopper-Pearson interval for the share. The last two "
        "columns are what random directions score on the same tests."
    )
    if repeats:
        caption += (
            f" Left out: {counted(repeats, 'estimate')} of the same model, dataset and direction. "
            "The one with most statements counts, and of two rules the absolute one."
        )
    return Section(table=TextTable(lines, families), caption=caption)


def _against_nulls(rows: Sequence[Row], value: str, nulls: str, unit: str) -> Section:
    """`value` and `nulls` name the columns of the effect, and of random directions' effects."""
    rows = sorted(rows, key=lambda row: -abs(row[value]))
    lines = [
        {
            "Steered": f"{_along(row)}, {_where(row)}",
            "Effect": estimate(row, value, digits=3),
            "Against random directions": (
                verdict(row["null_p_value"], len(row[nulls])) if row[nulls] else NOT_ESTIMABLE
            ),
            "On": counted(row["n"], unit),
        }
        for row in rows
    ]
    # Random directions move the model a hundred times as far in one row as in another.
    scaled = [
        {
            "row": f"{_along(row)}\n{estimate(row, value, digits=3)} at {_where(row)}",
            "series": _SERIES[row["null_p_value"] > SPECIFIC_P],
            "value": row[value] / reach,
            **{end: None if row[end] is None else row[end] / reach for end in ("low", "high")},
            "nulls": tuple(effect / reach for effect in row[nulls]),
        }
        for row in rows
        if (reach := null_reach(row[nulls] or ()))
    ]
    if not scaled:
        return Section(table=TextTable(lines, rows))
    hues = dict(zip(_SERIES, CONTRAST, strict=True))
    draw = partial(among_nulls, colours=hues, title="Effect, in multiples of random reach")
    return Section(
        sentences=[Sentence(_summary([row for row in rows if row[nulls]], value, nulls))],
        charts=[Chart(pd.DataFrame(scaled), draw, rows)],
        table=TextTable(lines, rows),
    )


def _summary(rows: Sequence[Row], value: str, nulls: str) -> str:
    """Of rows with random directions, the largest effect first."""
    verdicts = [steering_verdict(row["null_p_value"], len(row[nulls])) for row in rows]
    if set(verdicts) == {"too few random directions to tell"}:
        return f"{_PLAINLY[verdicts[0]]}."
    specific = [row for row, said in zip(rows, verdicts, strict=True) if said == "specific"]
    which = f"{len(specific) or 'None'} of {counted(len(rows), 'effect')} "
    which += "are" if len(specific) > 1 else "is"
    if len(rows) == 1:
        which = "The effect is" if specific else "The effect is not"
    text = f"{which} larger than what random directions reach"
    if not specific:
        return f"{text}."
    return (
        f"{text}, where luck alone gives one in {1 / SPECIFIC_P:.0f}. "
        f"{'The largest of those' if len(specific) > 1 else 'It'} is "
        f"{estimate(specific[0], value, digits=3)} nats, along {_along(specific[0])}."
    )


def _lead(rows: Sequence[Row]) -> list[Sentence]:
    """A run of format 1 has none."""
    paired = sorted((row for row in rows if row["lead"] is not None), key=itemgetter("dose"))
    if not paired:
        return []
    leads = [f"{estimate(row, 'lead', 'lead_', 3)} nats at dose {row['dose']:g}" for row in paired]
    text = (
        f"The judgement direction's lead in steering is {listed(leads)}. That is its effect less "
        "the size of the correctness direction's, on the same answers."
    )
    return [Sentence(text)]


def _along(row: Row) -> str:
    return sourced_direction(row["source"], row["direction"], row["rule"])


def _where(row: Row) -> str:
    return f"layer {row['layer']}, dose {row['dose']:g}"


def _configuration(row: Row) -> str:
    rule = f", {row['rule']} rule" if row["domain"] else ""
    return f"{row['run']}\n{counted(row['n'], 'statement')} of {row['dataset']}{rule}"


def _rate(row: Row, name: str) -> str:
    bounds = f"{row[f'{name}_low']:.0%} to {row[f'{name}_high']:.0%}"
    return f"{row[name]} of {row['n']} {bracketed(bounds)}"
