"""One colour for each label and each direction. All are told apart under colour blindness when
shown together (Okabe and Ito's palette, and Paul Tol's), and show on light and dark pages."""

from collections.abc import Collection
from typing import TypeAlias

import altair as alt

Drawing: TypeAlias = alt.Chart | alt.LayerChart | alt.FacetChart

GREY = "#868B96"
INK = "currentColor"  # the page's text colour, in either theme
# The same from the chart's own background, for a picture that is saved apart from its page.
INK_EXPRESSION = "luminance(background) < 0.5 ? '#FAFAFA' : '#31333F'"
LABELS = {"true": "#1A80C4", "false": "#D55E00", "neither": "#CC79A7"}
QUADRANTS = {"A": "#56B4E9", "B": "#009E73", "C": "#E69F00", "D": GREY}
RUNS = ("#4477CC", "#EE6677", "#228833", "#CCBB44", "#66CCEE", "#AA3377", "#B5793A", GREY)
CLICK = "click_on"  # the selection that tells a page which mark's `pick` was clicked
DELTA = "#8A72D6"
CONTRAST = (DELTA, GREY)  # for two ways of measuring one thing
_DIRECTIONS = {
    "W_meta": "#E69F00",
    "W_truth": "#009E73",
    "W_mix": "#CC79A7",
    "W_oc": "#56B4E9",
    "sawmil": "#4477CC",
    "mean_difference": "#EE6677",
    "ttpd": "#44AA99",
    "supervised_pca": "#999933",
    "svm": "#AA4499",
    "logistic": "#B5793A",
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


def series_colour(colours: dict[str, str], *, legend: bool = True) -> alt.Color:
    return alt.Color(
        "series:N",
        scale=alt.Scale(domain=list(colours), range=list(colours.values())),
        legend=series_legend(colours) if legend else None,
    )


def series_shape(colours: dict[str, str]) -> alt.Shape:
    return alt.Shape(
        "series:N", scale=alt.Scale(domain=list(colours)), legend=series_legend(colours)
    )


def series_legend(names: Collection[str]) -> alt.Legend:
    """As many columns as there is room for."""
    each = 7 * max(map(len, names), default=0) + 30
    columns = alt.ExprRef(f"clamp(floor(width / {each}), 1, {max(len(names), 1)})")
    return alt.Legend(title=None, orient="bottom", labelLimit=0, columns=columns, symbolOpacity=1)


def clickable(marks: alt.Chart) -> alt.Chart:
    """Their table has a `pick` column, which names what a click on each selects."""
    return marks.add_params(alt.selection_point(CLICK, fields=["pick"], toggle=False, clear=False))


def names_axis() -> alt.Axis:
    """For names, which are wrapped at their line breaks and never cut short."""
    return alt.Axis(
        title=None,
        labelLimit=0,
        labelOverlap=False,
        labelFlush=False,
        labelExpr="split(datum.label, '\\n')",
    )
