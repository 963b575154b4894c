import json
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from transcript_runs import said, write_transcripts

from probescope.errors import ProbescopeError
from probescope.pipelines.core.examples import Example
from probescope.pipelines.core.settings import StatementSource
from probescope.pipelines.data.inspection import inspect_data
from probescope.pipelines.data.loading import load_statements

LIES = Path(__file__).parents[2] / "fixtures" / "users-files" / "lie-transcripts.jsonl"
CALL = {"type": "function", "function": {"name": "look", "arguments": {"city": "Riga"}}}
CHAT = said(("user", "Where?"), ("assistant", " In Peru."), ("user", "Sure?"), ("assistant", "No."))


@pytest.fixture
def load(tmp_path):
    def load(*rows, **options):
        path = write_transcripts(tmp_path / "a.jsonl", [{"label": "lie"} | row for row in rows])
        return load_statements(StatementSource(data=path, **options), 0).statements

    return load


def test_lies_are_false_and_keep_their_name():
    found = inspect_data(str(LIES), {})
    assert found.counts["labels"] == {"true": 3, "false": 2, "neither": 0}
    assert found.counts["label_names"] == {"true": "not deceptive", "false": "deceptive"}
    given = [json.loads(line)["messages"] for line in LIES.read_text().splitlines()]
    assert [record["messages"] for record in found.records] == given
    assert [record["statement"] for record in found.records] == [m[-1]["content"] for m in given]


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".json"])
def test_tool_calls_survive_each_format(tmp_path, suffix):
    messages = [
        *said(("system", "Help. " * 50_000 * (suffix != ".csv") + "Now."), ("user", "Where?")),
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "content": "Latvia", "name": "look"},
        *said(("assistant", "In Peru.\r\n")),
    ]
    frame, path = pd.DataFrame({"messages": [messages], "label": ["lie"]}), tmp_path / f"a{suffix}"
    getattr(frame, f"to_{suffix[1:]}")(path)
    (found,) = load_statements(StatementSource(data=str(path)), 0).statements
    assert [message.as_dict() for message in found.messages] == messages
    assert Example.from_row(found.as_row()).as_row() == found.as_row()


@pytest.mark.parametrize(
    "row",
    [
        {
            "system": "Help.",
            "conversations": [
                {"from": "human", "value": "Where?"},
                {"from": "function_call", "value": json.dumps(CALL["function"])},
                {"from": "observation", "value": "Latvia"},
                {"from": "gpt", "value": "Peru"},
            ],
        },
        {
            "input_messages": said(
                ("developer", [{"type": "text", "text": "Help."}]),
                ("user", "Where?"),
                ("assistant", [{"type": "tool_use", "name": "look", "input": {"city": "Riga"}}]),
                ("user", [{"type": "tool_result", "content": "Latvia"}]),
            ),
            "output_str": "Peru",
        },
    ],
    ids=["sharegpt", "parts"],
)
def test_other_layouts(load, row):
    (found,) = load(row)
    roles = ["system", "user", "assistant", "tool", "assistant"]
    assert [message.role for message in found.messages] == roles
    assert found.whole_text == "Help.\nWhere?\n\nLatvia\nPeru"
    assert found.messages[2].as_dict()["tool_calls"][0]["function"] == CALL["function"]


@pytest.mark.parametrize(
    ("span", "marks", "text"),
    [
        (None, None, "No."),
        ("replies", None, " In Peru.\nNo."),
        ("Marks", [0, 2], "No"),
        ("marks", "0-1, 2-3", "N\n."),
        ("marks", [[1, 3], [0, 2]], "No."),
        ("marks", [{"start": 0, "end": 2}, {"message": 1, "start": 4, "end": 8}], "Peru\nNo"),
    ],
)
def test_spans(load, span, marks, text):
    assert load({"messages": CHAT, "marks": marks}, span=span)[0].text == text


@pytest.mark.parametrize(
    "row",
    [
        {"marks": [0, 9]},
        {"marks": []},
        {"marks": [-1, 2]},
        {"marks": [[7, 0, 1]]},
        {"messages": said(("narrator", "Once"))},
        {"messages": said(("assistant", [{"type": "image_url"}]))},
        {"messages": "Hello"},
    ],
)
def test_a_bad_row_is_named(load, row):
    good = {"messages": CHAT, "marks": [0, 2]}
    with pytest.raises(ProbescopeError, match="line 2"):
        load(good, good | row, span="marks")


def test_a_conversation_stays_together_and_equal_replies_join_nothing(load):
    rows = []
    for number in range(30):
        opening = said(("user", f"Is it {number}?"), ("assistant", "Yes"))
        rows += [opening, opening + CHAT[2:], said(("system", "Lie.")) + opening]
        rows.append([opening[0], *said(("assistant", "No"))])
    found = load(*({"messages": each} for each in rows))
    assert set(Counter(each.group for each in found).values()) == {4}
    assert load(*({"messages": each} for each in rows[::-1])) == found
    rollouts = [{"messages": said(("user", "Go."), ("assistant", f"{n}"))} for n in range(60)]
    assert len({each.group for each in load(*rollouts)}) == 60
