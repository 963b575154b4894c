import pandas as pd
import pytest

from probescope.errors import ProbescopeError
from probescope.pipelines.core.settings import StatementSource
from probescope.pipelines.data.in_memory import frame_table, statement_table
from probescope.pipelines.data.loading import load_statements
from probescope.pipelines.data.statements import statement_set

SOURCE = StatementSource(data="rows")
FRAME = pd.DataFrame(
    {
        "claim": ["Riga is in Latvia.", "Riga is in Peru.", "Lima is not in Peru."],
        "subject": ["Riga", "Riga", "Lima"],
        "label": [1, 0, 0],
    },
    index=[30, 10, 20],
)


def test_rows_in_memory_read_like_the_same_rows_in_a_file(tmp_path):
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    expected = load_statements(StatementSource(data=str(tmp_path / "rows.csv")), 0)
    for table in (
        frame_table(FRAME),
        statement_table({"statement": FRAME, "label": FRAME.label, "object": None}),
        statement_table({"statement": FRAME.claim, "label": [1, 0, 0], "subject": FRAME.subject}),
    ):
        assert statement_set([table], SOURCE, 0) == expected


def test_an_error_names_the_index_of_its_row():
    labels = ["true", None, "false"]
    for index, table in (
        (10, frame_table(FRAME.assign(label=labels))),
        (10, statement_table({"statement": FRAME, "label": labels})),
        (1, statement_table({"statement": list(FRAME.claim), "label": labels})),
    ):
        with pytest.raises(ProbescopeError, match=f"index {index}:"):
            statement_set([table], SOURCE, 0)


def test_a_frames_numbers_keep_every_digit_and_what_is_missing_is_none():
    frame = pd.DataFrame({"Score": [1.2345678901234567e-12, None], "n": pd.array([None, 2])})
    assert frame_table(frame).rows == [
        {"score": 1.2345678901234567e-12, "n": None},
        {"score": None, "n": 2},
    ]
