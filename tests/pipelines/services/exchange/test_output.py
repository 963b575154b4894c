import csv
import io
import json

import numpy as np
import pandas as pd

from probescope.pipelines.services.exchange.output import csv_bytes

HOSTILE = "![x](http://127.0.0.1:9/a.png) <b>hi</b> =1+1"


def cells(frame):
    return list(csv.reader(io.StringIO(csv_bytes(frame).decode("utf-8-sig"), newline="")))


def test_text_stays_text():
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "'-5"]
    plain = [HOSTILE, "a\r=1", 'Zürich, "old"\ntown', "nan", "'tis"]
    for dtype in ("str", object, "category"):
        frame = pd.DataFrame({"=head": pd.Series(formulas + plain, dtype=dtype)})
        expected = ["'=head", *(f"'{text}" for text in formulas), *plain]
        assert cells(frame) == [[text] for text in expected]


def test_numbers_and_lists_keep_every_digit():
    frame = pd.DataFrame(
        {
            "double": [-0.1 - 0.2, np.nan],
            "single": np.array([-1 / 3, 1e-20], np.float32),
            "count": pd.array([-(2**60) - 1, None], "Int64"),
            "mixed": [-2, "-2"],
            "rows": [np.arange(2000).reshape(2, -1) / 7, None],
        }
    )
    data = csv_bytes(frame)
    assert data.startswith(b"\xef\xbb\xbf")
    back = pd.read_csv(io.BytesIO(data), dtype={"count": "Int64"})
    pd.testing.assert_frame_equal(
        back.astype({"single": np.float32}).iloc[:, :3], frame.iloc[:, :3], check_exact=True
    )
    assert back["mixed"].tolist() == ["-2", "'-2"]
    assert json.loads(back["rows"][0]) == frame["rows"][0].tolist()
    assert pd.isna(back["rows"][1])


def test_an_empty_table_keeps_its_header():
    assert cells(pd.DataFrame(columns=["a", "b"])) == [["a", "b"]]
