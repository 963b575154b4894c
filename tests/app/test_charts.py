import pandas as pd
import pytest

from probescope.app.charts.forest import forest
from probescope.app.steering_wording import verdict
from probescope.app.wording import interval, number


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


def test_neither_a_small_nor_a_missing_number_reads_as_zero():
    assert number(0.0012) == "0.0012"
    assert number(-1e-17) == "0.00"
    assert interval({"value": None, "low": None, "high": None}) == "not estimable"
