import pandas as pd
import pytest

from probescope.app.charts.curves import curves
from probescope.app.charts.forest import forest
from probescope.app.charts.scores import distributions
from probescope.app.charts.style import RUNS, run_colours
from probescope.app.sections.steering import verdict


def rows_by_mark(drawing):
    return [
        (layer.mark.type, layer.data.get("row", pd.Series()).tolist()) for layer in drawing.layer
    ]


def test_a_forest_draws_neither_a_missing_estimate_nor_a_null_band_as_an_interval():
    table = pd.DataFrame(
        [
            ("main", "d", 0.2, 0.1, 0.3, False),
            ("empty", "d", None, None, None, False),
            ("null", "d", 0.2, -0.1, 0.1, True),
        ],
        columns=["row", "series", "value", "low", "high", "null_band"],
    )
    _, *drawn = rows_by_mark(forest(table, {"d": "red"}, "Delta"))
    assert drawn == [
        ("rule", ["null"]),
        ("rule", ["main"]),
        ("point", ["main", "null"]),
        ("text", ["empty"]),
    ]


@pytest.mark.parametrize(
    ("p", "nulls", "start"),
    [(0.05, 19, "specific"), (0.1, 19, "not specific"), (0.1, 9, "too few random directions")],
)
def test_only_p_up_to_five_percent_is_specific(p, nulls, start):
    assert verdict(p, nulls).startswith(start)
    assert "uncorrected" in verdict(p, nulls)
    assert verdict(p, nulls, plainly=True).startswith("That is more") == (start == "specific")


def test_a_run_keeps_its_colour_and_shares_it_with_no_other():
    every = list("abcdefghij")
    assert run_colours(every, ["c"])["c"] == run_colours(every, ["a", "c", "j"])["c"]
    assert set(run_colours(every, list("abcdefij")).values()) == set(RUNS)


def test_a_histogram_counts_every_row_and_the_listed_ones_apart():
    table = pd.DataFrame(
        {
            "series": list("aaab"),
            "value": [0.0, 0.01, 1.0, 0.5],
            "listed": [True, False, True, False],
        }
    )
    bins = distributions(table, {"a": "red", "b": "blue"}, "Score").layer[1].data
    assert bins[["series", "rows", "listed"]].to_numpy().tolist() == [
        ["b", 1, 0],
        ["a", 2, 1],
        ["a", 1, 1],
    ]


def test_no_name_of_a_reference_line_is_written_among_the_curves():
    table = pd.DataFrame({"layer": [0, 1], "series": "d", "value": [0.0, 0.1]})
    drawing = curves(table, {"d": "red"}, "Delta", references={"no difference": 0})
    assert "no difference" in drawing.to_json()
    assert "text" not in [layer.mark.type for layer in drawing.layer]
