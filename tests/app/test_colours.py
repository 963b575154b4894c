import pytest
from colour_vision import VISIONS, closest, contrast

from probescope.app.charts import style
from probescope.pipelines.core.probe import PROBES

PROBE_COLOURS = [
    style.colour(name)
    for name, recipe in PROBES.items()
    if recipe.pooling != "text" and not recipe.shuffled
]
SHOWN_TOGETHER = {
    "labels": list(style.LABELS.values()),
    "quadrants": list(style.QUADRANTS.values()),
    "runs": list(style.RUNS),
    "two ways of measuring": [*style.CONTRAST, *style.RUNS[1:3]],
    "statistics": list(style.STATISTIC_COLOURS.values()),
    "probes and baselines": [*PROBE_COLOURS, style.GREY],
    "steered directions": [*PROBE_COLOURS, style.colour("W_meta"), style.colour("W_truth")],
}
APART = 14  # in CIELAB, where 2.3 is just noticeable
BACKGROUNDS = ("#FFFFFF", "#171614")


@pytest.mark.parametrize("vision", VISIONS)
@pytest.mark.parametrize("group", SHOWN_TOGETHER)
def test_colours_stay_apart_and_show_on_light_and_dark(group, vision):
    colours = SHOWN_TOGETHER[group]
    distance, *pair = closest(colours, vision)
    assert distance >= APART, pair
    assert [c for c in colours for behind in BACKGROUNDS if contrast(c, behind, vision) < 2] == []


@pytest.mark.parametrize(
    ("vision", "confused"),
    [
        ("protanopia", ["#B5793A", "#228833"]),
        ("deuteranopia", ["#D62728", "#2CA02C"]),
        ("tritanopia", ["#8A72D6", "#868B96"]),
    ],
)
def test_the_simulation_confuses_what_it_should(vision, confused):
    assert closest(confused, vision)[0] < APART < 50 < closest(confused, "typical")[0]


def test_every_series_has_a_shape_and_a_dash_of_its_own():
    colours = {str(at): hue for at, hue in enumerate(SHOWN_TOGETHER["steered directions"])}
    for channel in (style.series_shape(colours), style.series_dash(colours)):
        marks = channel.to_dict()["scale"]["range"]
        assert len(set(map(str, marks))) == len(colours)
