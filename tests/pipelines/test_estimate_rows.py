"""An estimate goes through the writer and a run file, and comes back the same."""

import numpy as np
import pandas as pd
import pytest

from probescope.db.reader import Run
from probescope.db.writer import publish
from probescope.pipelines.core import estimate_rows as layouts
from probescope.pipelines.core.estimate_rows import estimate_row, stored_estimate
from probescope.probes.estimate import Estimate, NullBand, steering_verdict
from probescope.probes.nulls import band_above, band_in_size
from probescope.wording import NOT_ESTIMABLE, interval

CONFLICT = {
    **dict.fromkeys(("source", "target", "rule", "control", "statistic"), "x"),
    **{"threshold": 0.7, "draw": 0, "in_window": True},
}
STEERED = dict.fromkeys(("source", "direction", "rule"), "x") | {"dose": 3.0}
BAND = NullBand(0.4, 0.6, 200, 0.02)
RANKED = Estimate(0.3, 0.1, 0.5, n=9, null=band_in_size(0.3, [0.2, -0.4, 0.1]))


@pytest.mark.parametrize(
    ("table", "keys", "columns", "estimate"),
    [
        ("conflict_estimates", CONFLICT, layouts.RESAMPLED, Estimate(0.7, 0.6, 0.8, 99, n=40)),
        ("conflict_estimates", CONFLICT, layouts.NULL_CONTROL, Estimate(0.7, n=40, null=BAND)),
        ("judgement_steering", STEERED, layouts.STEERED_JUDGEMENTS, RANKED),
        (
            "steering_estimates",
            STEERED | {"dataset": "x", "representative": True},
            layouts.STEERED_STATEMENTS,
            RANKED,
        ),
        (
            "audit_estimates",
            {"audit": "x", "part": "x"},
            layouts.AUDITED,
            Estimate(0.0, -0.1, 0.1, 99, n=40, level=0.99, null=BAND),
        ),
    ],
)
def test_a_stored_estimate_comes_back_whole(tiny_run, tmp_path, table, keys, columns, estimate):
    path = tmp_path / "run.duckdb"
    path.write_bytes(tiny_run.read_bytes())
    both = [estimate, Estimate.not_estimable("Add rows.", 3)]
    rows = pd.DataFrame(estimate_row(keys, each, columns) for each in both)
    publish(path, {table: rows}, fresh=False)
    stored = sorted(Run(path).records(table, **keys), key=lambda row: -row["n"])
    assert [repr(stored_estimate(row, columns)) for row in stored] == list(map(repr, both))
    assert (stored[1]["status"], stored[1][columns["value"]]) == ("not_estimable", None)


def test_only_a_whole_interval_lies_on_a_side():
    bounds = [(0.51, 0.9), (0.5, 0.9), (0.1, 0.5), (0.1, 0.49)]
    assert [Estimate(low, low, high).side_of(0.5) for low, high in bounds] == [1, 0, 0, -1]
    missing = Estimate.not_estimable("Add rows.")
    assert (missing.estimable, missing.side_of(0.5), Estimate(0.9).side_of(0.5)) == (False, 0, 0)
    assert interval(missing.value, missing.low, missing.high) == NOT_ESTIMABLE


def test_bands_rank_by_sign_or_by_size():
    assert RANKED.null == NullBand(-0.4, 0.2, 3, 2 / 4, (0.2, -0.4, 0.1))
    above = band_above(0.3, np.array([0.2, -0.4, np.nan, 0.1]))
    assert (above.draws, above.p_value) == (3, 1 / 4)


def test_nineteen_nulls_are_the_fewest_that_give_a_verdict():
    assert steering_verdict(1 / 20, 19) == "specific"
    assert steering_verdict(2 / 20, 19) == "not specific"
    assert steering_verdict(1 / 19, 18) not in ("specific", "not specific")
