"""A probe's conformal sets at any alpha. Each `fit` is one of its rows of `probe_metrics`."""

from functools import lru_cache, partial
from operator import itemgetter
from typing import Any

import pandas as pd

from probescope.app.charts.curves import over_alpha
from probescope.app.charts.matrix import matrix
from probescope.app.charts.style import GREY, colour
from probescope.app.names import METRICS, Row, probe_name, spelt
from probescope.app.sections.section import Chart, Section, Tile
from probescope.db import queries
from probescope.db.reader import Run
from probescope.pipelines.analyses.veracity import summaries
from probescope.pipelines.core.study import stored_study, transcript_facts
from probescope.wording import counted, number

_SCORED = itemgetter("dataset", "target", "probe", "layer", "pooling")


def alphas(run: Run) -> list[float]:
    """The error rates on offer, the run's own among them."""
    return sorted({stored_study(run).veracity.alpha, *(step / 100 for step in range(1, 51))})


def at_alpha(run: Run, fit: Row, alpha: float) -> Section:
    """Coverage, set size and acceptance at one of the `alphas`."""
    curve = _curve(run, run.version, _SCORED(fit))
    (here,) = curve[curve["alpha"] == alpha].to_dict("records")
    mcc: float | None = None if pd.isna(here["mcc_accepted"]) else here["mcc_accepted"]
    why = "" if mcc is not None else "too few are accepted, or all get one call"
    noun = queries.row_noun(run, fit["target"])
    aim, hue = f"aims at {1 - alpha:g}", colour(fit["probe"])
    tiles = [
        Tile(METRICS["coverage"], number(here["coverage"]), aim, hue),
        Tile(METRICS["set_size"], number(here["set_size"]), f"labels kept for a {noun}", GREY),
        Tile(METRICS["acceptance"], number(here["acceptance"]), "sets of exactly one label", GREY),
        Tile(METRICS["mcc_accepted"], number(mcc), why, GREY),
    ]
    return Section(tiles=tiles)


def over_alphas(run: Run, fit: Row, alpha: float) -> Section:
    """Coverage and set size as curves, with `alpha` marked."""
    curve = _curve(run, run.version, _SCORED(fit))
    name, aim = probe_name(fit["probe"]), "Aim: 1 minus alpha"
    aimed = curve.assign(series=aim, value=1 - curve["alpha"])
    coverage = pd.concat([aimed, curve.assign(series=name, value=curve["coverage"])])
    sizes = curve.assign(series=name, value=curve["set_size"])
    draw, hues = partial(over_alpha, alpha=alpha), {name: colour(fit["probe"])}
    return Section(
        charts=[
            Chart(coverage, partial(draw, colours=hues | {aim: GREY}, title="Coverage"), curve),
            Chart(sizes, partial(draw, colours=hues, title=METRICS["set_size"]), curve),
        ],
        caption="The probe keeps every label that it cannot rule out at alpha, and abstains unless "
        "one is left. Coverage is how often the right label is kept, on the test rows whose "
        "label the probe knows. Its guarantee is an average over rows like the calibration "
        "rows.",
    )


def confusion(run: Run, fit: Row, alpha: float) -> tuple[Section, dict[tuple[str, str], str]]:
    """Labels against calls, and what each cell of a label and a call holds."""
    dataset, target, probe, layer, pooling = _SCORED(fit)
    counts = summaries.confusion(run, dataset, target, probe, layer, pooling, alpha)
    if not counts.loc[(counts[["label", "outcome"]] == "neither").any(axis=1), "n"].any():
        counts = counts[counts["outcome"] != "neither"]  # two-class data
    totals = counts.groupby("label")["n"].transform("sum")
    counts = counts[totals > 0]
    _, names = transcript_facts(run, target)
    cells = {
        (label, call): f"Labelled {names.get(label, label)}, and "
        + ("given no call" if call == "abstain" else f"called {names.get(call, call)}")
        for label, call in zip(counts["label"], counts["outcome"], strict=True)
    }
    table = pd.DataFrame(
        {
            "row": counts["label"].replace(names).str.capitalize(),
            "column": counts["outcome"].replace(names).str.capitalize(),
            "value": counts["n"] / totals[totals > 0],
            "text": counts["n"].map("{:,}".format),
            "pick": list(map(spelt, cells)),
        }
    )
    draw = partial(matrix, title="Share of the row", signed=False, row_title="Label")
    noun = queries.row_noun(run, target)
    caption = (
        f"{counted(int(counts['n'].sum()), f'test {noun}')}. To abstain is to make no call, "
        f"which differs from calling a {noun} neither."
    )
    chart = Chart(table, partial(draw, column_title="The probe's call"), counts)
    return Section(charts=[chart], caption=caption), cells


@lru_cache(maxsize=256)
def _curve(run: Run, version: object, scored: Any) -> pd.DataFrame:
    dataset, target, probe, layer, pooling = scored
    return summaries.alpha_curve(run, dataset, target, probe, layer, pooling, alphas(run))
