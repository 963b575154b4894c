"""What steering does to a statement's object and to the model's judgement, and over all runs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import cast

import pandas as pd

from probescope.app.charts.forest import among_nulls, forest
from probescope.app.charts.style import DELTA, GREY, colour
from probescope.app.names import Row, sourced_direction, wrapped
from probescope.app.sections.section import Chart, Section, TextTable, estimate, measured, refusals
from probescope.pipelines.core.probe import direction_name
from probescope.probes.estimate import steering_verdict
from probescope.wording import NOT_ESTIMABLE, bracketed, counted, number, p_value

EXPLANATION = (
    "Does the model use a direction? We add it just before a true statement's object, then "
    "subtract it, and watch the log-probability of the correct object and of random tokens. The "
    "effect β3 is how much more the correct object gains from plus over minus than random tokens "
    "do."
)
EFFECT = "Effect β3, in nats"
LOCALITY = "Locality: KL divergence, in nats"
JUDGEMENTS = "Does steering change the model's judgement?"
_PLAINLY = {
    "specific": "That is more than random directions do",
    "not specific": "That does not stand out from what random directions do",
    "too few random directions to tell": "There are too few random directions to tell",
}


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
        _against_nulls(chosen, "beta3", "null_beta3", EFFECT, "statement"),
        title="Is the effect specific to the direction?",
        caption=f"{counted(chosen[0]['n'], 'true held-out statement')}, at the representative "
        "layer: the one with the median effect among the best layers. Lines are 95% intervals. "
        "Grey ticks are random directions steered as far; these often move the model too, so only "
        "an effect larger in size than theirs is called specific. Positive favours the correct "
        "object.",
        refusals=refused,
    )


def judgements(rows: Sequence[Row]) -> Section:
    """From the rows of `judgement_steering` for one source and rule."""
    refused = refusals(rows, itemgetter("direction"))
    if not (known := measured(rows)):
        return Section(JUDGEMENTS, refusals=refused)
    return replace(
        _against_nulls(known, "effect", "null_effects", "Change in the Yes/No log-odds", "answer"),
        title=JUDGEMENTS,
        caption=f"Each direction of {rows[0]['source']} ({rows[0]['rule']} rule), refitted without "
        "the steered questions, is added to, then subtracted from, the answer's last token. "
        "Positive means that adding it moves the model toward Yes. Lines are 95% intervals, and "
        "grey ticks are random directions steered as far.",
        refusals=refused,
    )


def by_layer(rows: Sequence[Row]) -> Section:
    """From the measured rows of `steering_estimates` for one dataset and direction."""
    rows = sorted(rows, key=itemgetter("layer", "dose"))
    table = pd.DataFrame(rows)
    table["row"] = [f"Layer {row['layer']}" for row in rows]
    table["series"] = [f"Dose {row['dose']:g}" for row in rows]
    doses = sorted({row["dose"] for row in rows})
    hues = {f"Dose {dose:g}": GREY for dose in doses}
    hues[f"Dose {doses[-1]:g}"] = colour(rows[0]["direction"])
    locality = table.assign(
        value=table["locality_kl"], low=table["locality_low"], high=table["locality_high"]
    )
    lines = [
        {
            "Layer": f"{row['layer']}{' (representative)' if row['representative'] else ''}",
            "Dose": f"{row['dose']:g}",
            "Effect β3": estimate(row, "beta3", digits=3),
            "Clustered t test": p_value(row["p_value"]),
            "NIE": number(row["nie"]),
            "Locality": estimate(row, "locality_kl", "locality_", 4),
            **{f"β{index}": number(row[f"beta{index}"], 3) for index in range(3)},
        }
        for row in rows
    ]
    draw = partial(forest, colours=hues)
    return Section(
        charts=[
            Chart(table.assign(value=table["beta3"]), partial(draw, title=EFFECT), rows),
            Chart(locality, partial(draw, title=LOCALITY), rows),
        ],
        caption=f"{counted(rows[0]['n'], 'statement')}, with 95% intervals. A dose of 1 is one "
        "standard deviation of the calibration statements along the direction. Locality is how far "
        "the other next-token probabilities move: smaller is more local. NIE is the size of β3 in "
        "residual standard deviations; β0 to β2 are the regression's other coefficients.",
        table=TextTable(lines, rows),
    )


def family_name(direction: str, dose: float) -> str:
    """What effects are pooled by."""
    return f"{direction_name(direction)}, dose {dose:g}"


def pooled_family(configurations: pd.DataFrame, family: Row) -> Section:
    """One row of a `Pooled` summary, under the configurations that it pools."""
    rows = [
        row | {"row": _configuration(row), "series": "One configuration"}
        for row in cast(list[Row], configurations.to_dict("records"))
        if (row["direction"], row["dose"]) == (family["direction"], family["dose"])
    ]
    name = f"Pooled, {counted(family['n'], 'configuration')}"
    rows.append(family | {"row": name, "series": "Pooled"})
    columns = {"signed_nie": "value", "signed_nie_low": "low", "signed_nie_high": "high"}
    table = pd.DataFrame(rows)[["row", "series", *columns]].rename(columns=columns)
    hues = {"One configuration": colour(family["direction"]), "Pooled": DELTA}
    return Section(
        charts=[Chart(table, partial(forest, colours=hues, title="Signed NIE", row_height=58))],
        caption="Signed NIE is β3 in residual standard deviations: positive favours the correct "
        "object. Lines are 95% intervals.",
    )


def pooled_summary(families: Sequence[Row], repeats: int) -> Section:
    """Every row of a `Pooled` summary, which left out so many repeated estimates."""
    lines = [
        {
            "Direction and dose": family_name(row["direction"], row["dose"]),
            "Pooled NIE": estimate(row, "nie", "nie_"),
            "τ²": number(row["nie_tau2"], 3) if row["n"] > 1 else "needs two",
            "Signed NIE": estimate(row, "signed_nie", "signed_nie_"),
            "Significant": _rate(row, "success"),
            "Significant and positive": _rate(row, "positive"),
            "Specific (uncorrected)": _rate(row, "specific"),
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
            "The one with most statements counts; of a W direction's, that of the absolute rule if "
            "there is one, and of the domain that comes first by name."
        )
    return Section(table=TextTable(lines, families), caption=caption)


def _against_nulls(rows: Sequence[Row], value: str, nulls: str, axis: str, unit: str) -> Section:
    """`value` and `nulls` name the columns of the effect, and of random directions' effects."""
    rows = sorted(rows, key=itemgetter("direction", "source", "dose"))
    table = pd.DataFrame(rows).rename(columns={value: "value", nulls: "nulls"})
    table["row"] = [f"{wrapped(_briefly(row), 24)}\n{_where(row)}" for row in rows]
    table["series"] = table["direction"].map(direction_name)
    hues = {direction_name(row["direction"]): colour(row["direction"]) for row in rows}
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
    chart = Chart(table, partial(among_nulls, colours=hues, title=axis), rows)
    return Section(charts=[chart], table=TextTable(lines, rows))


def _along(row: Row) -> str:
    return sourced_direction(row["source"], row["direction"], row["rule"])


def _briefly(row: Row) -> str:
    """The source is named only where other data was steered."""
    elsewhere = row.get("dataset", row["source"]) != row["source"]
    return _along(row) if elsewhere else direction_name(row["direction"])


def _where(row: Row) -> str:
    return f"layer {row['layer']}, dose {row['dose']:g}"


def _configuration(row: Row) -> str:
    origin: str = f", from {row['source']} ({row['rule']} rule)" if pd.notna(row["rule"]) else ""
    return f"{row['run']}\n{row['dataset']}{origin}\n{counted(row['n'], 'statement')}"


def _rate(row: Row, name: str) -> str:
    bounds = f"{row[f'{name}_low']:.0%} to {row[f'{name}_high']:.0%}"
    return f"{row[name]} of {row['n']} {bracketed(bounds)}"
