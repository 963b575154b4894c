"""One colour for each label and each direction, adapted from Okabe and Ito, Tol, and Petroff.

Those that are shown together stay apart under colour blindness, on light and dark pages, which
tests/app/test_colours.py checks. Shapes or dashes repeat what the colours say.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

import altair as alt

Drawing: TypeAlias = alt.Chart | alt.LayerChart | alt.FacetChart

# Altair would check each part of a chart against its schema as it is made. The tests do that.
alt.utils.schemapi.disable_debug_mode()

GREY = "#868B96"
INK = "currentColor"  # the page's text colour, in either theme
# The same from the chart's own background, for a picture that is saved apart from its page.
INK_EXPRESSION = "luminance(background) < 0.5 ? '#FAFAFA' : '#31333F'"
LABELS = {"true": "#1A80C4", "false": "#D55E00", "neither": "#CC79A7"}
# Quadrants are shown beside the W directions, so they share no hue. The conflicts stand out.
QUADRANTS = {"A": "#BBAE85", "B": "#2A62E0", "C": "#D62839", "D": GREY}
RUNS = ("#1845FB", "#FF5E02", "#C849A9", "#88B8C0", "#ADAD7D", "#C91F16", "#578DFF", "#656364")
_TRIANGLES = tuple(f"triangle-{way}" for way in ("up", "down", "right", "left"))
_RUN_SHAPES = dict(zip(RUNS, ("diamond", "cross", "square", *_TRIANGLES, "circle"), strict=True))
_SHAPES = (
    *("circle", "square", "triangle-up", "cross", "diamond", *_TRIANGLES[1:]),
    "M0-1.2.3-.4 1.2-.4.5.2.7 1 0 .5-.7 1-.5.2-1.2-.4-.3-.4Z",  # a star
    "M-1-1 1-1-1 1 1 1Z",  # an hourglass
    "M-1-1 1 1 1-1-1 1Z",  # a bow tie
    "M-1.2-.4H1.2V.4H-1.2Z",  # a bar
    "M-.4-1.2V1.2H.4V-1.2Z",  # a post
)
CLICK = "click_on"  # the selection that tells a page which mark's `pick` was clicked
DELTA = "#7878E0"
CONTRAST = (DELTA, GREY)  # for two ways of measuring one thing
_DIRECTIONS = {
    "W_meta": "#E69F00",
    "W_truth": "#009E73",
    "W_mix": "#CC79A7",
    "W_oc": "#56B4E9",
    "sawmil": "#2880E0",
    "mean_difference": "#E05868",
    "ttpd": "#90B8A8",
    "supervised_pca": "#908818",
    "svm": "#AA4499",
    "logistic": "#C89858",
    "mean_logistic": "#087828",
    "attention": "#7848B0",
    "ccs": "#30B8E8",
}
STATISTIC_COLOURS = {
    "meta_sj": _DIRECTIONS["W_meta"],
    "truth_oc": _DIRECTIONS["W_truth"],
    "delta_cb": DELTA,
    "mix_c_over_b": _DIRECTIONS["W_mix"],
    "oc_c_over_b": _DIRECTIONS["W_oc"],
}


def colour(direction: str) -> str:
    """A probe's heads share its colour, and baselines are grey."""
    return _DIRECTIONS.get(direction) or _DIRECTIONS.get(direction.rpartition("_")[0], GREY)


def run_colours(every: Sequence[str], chosen: Collection[str]) -> dict[str, str]:
    """By place among `every` run. Past the last colour, one whose own is taken gets the next."""
    hues: dict[str, str] = {}
    for place, name in enumerate(every):
        if name in chosen:
            start = place % len(RUNS)
            hues[name] = next(h for h in RUNS[start:] + RUNS[:start] if h not in hues.values())
    return hues


def series_colour(colours: dict[str, str], *, legend: bool = True) -> alt.Color:
    """Colours the column `series` by its names."""
    return alt.Color(
        "series:N",
        scale=alt.Scale(domain=list(colours), range=list(colours.values())),
        legend=series_legend(colours) if legend else None,
    )


def series_shape(colours: dict[str, str]) -> alt.Shape:
    """A run's shape goes with its colour."""
    scale = alt.Scale(domain=list(colours), range=_SHAPES[: len(colours)])
    if set(colours.values()) <= set(RUNS):
        scale = alt.Scale(domain=list(colours), range=[_RUN_SHAPES[h] for h in colours.values()])
    return alt.Shape("series:N", scale=scale, legend=series_legend(colours))


def series_dash(colours: dict[str, str]) -> alt.StrokeDash:
    """For lines that have no points. The first is solid."""
    dashes = [[1, 0], *([2 * n, 3] for n in range(1, len(colours)))]
    scale = alt.Scale(domain=list(colours), range=dashes)
    return alt.StrokeDash("series:N", scale=scale, legend=series_legend(colours))


def series_legend(names: Collection[str]) -> alt.Legend:
    """As many columns as there is room for."""
    each = 7 * max(map(len, names), default=0) + 30
    columns = alt.ExprRef(f"clamp(floor(width / {each}), 1, {max(len(names), 1)})")
    return alt.Legend(title=None, orient="bottom", labelLimit=0, columns=columns, symbolOpacity=1)


def tooltips(titles: Mapping[str, str], number_format: str = ".3f") -> list[alt.Tooltip]:
    """A line for each field, such as "value:Q". Those of type Q take the format."""
    return [
        alt.Tooltip(field, title=title, format=number_format if field[-1] == "Q" else alt.Undefined)
        for field, title in titles.items()
    ]


def clickable(marks: alt.Chart, *, nearest: bool = False) -> alt.Chart:
    """Their table has a `pick` column, which names what a click on each selects."""
    click = alt.selection_point(CLICK, fields=["pick"], toggle=False, clear=False, nearest=nearest)
    return marks.add_params(click)


def names_axis() -> alt.Axis:
    """For names, which are wrapped at their line breaks and never cut short."""
    return alt.Axis(
        title=None,
        labelLimit=0,
        labelOverlap=False,
        labelFlush=False,
        labelExpr="split(datum.label, '\\n')",
    )
