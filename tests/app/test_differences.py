import json

import pytest
from run_files import write_run

from probescope.app.sections.differences import differences, warning
from probescope.db.reader import Run

pytestmark = pytest.mark.slow


def made(path, *, info=(), study=(), label="true", answers=(("Paris", True),), stage_format=2):
    statement = {"dataset": "facts", "text": "t", "subject": "s", "negated": False}
    question = {"domain": "towns", "question_id": "q"}
    tables = {
        "stages": [{"position": 0, "stage": "a", "title": "A", "format_version": stage_format}],
        "statements": [
            statement | {"statement_id": 0, "split": "train", "label": label},
            statement | {"statement_id": 1, "split": "test", "label": "true"},
        ],
        "questions": [question | {"kind": "name", "question": "?", "reference_answers": ["a"]}],
        "answers": [
            question | {"sample": n, "response": response, "correct": correct}
            for n, (response, correct) in enumerate(answers)
        ],
    }
    row = {"study": json.dumps(dict(study)), "libraries": '{"probescope": "0.2.0"}'}
    return Run(write_run(path, row | dict(info), **tables))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return made(tmp_path_factory.mktemp("first") / "first.duckdb")


@pytest.mark.parametrize(
    ("change", "listed", "warned"),
    [
        ({}, [], ""),
        ({"label": "false"}, ["training rows and labels of facts"], "probes"),
        ({"study": {"veracity": {"C": 1}}}, ["setting veracity.C"], "probes"),
        ({"study": {"steering": {"nulls": 99}}}, ["setting steering.nulls"], ""),
        ({"answers": [("Paris", False)]}, ["grades of towns"], "conflicts"),
        ({"answers": [("Paris", None)]}, ["grades of towns"], "conflicts"),
        ({"answers": [("Paris", True), ("Rome", False)]}, ["answers of towns"], ""),
        ({"info": {"libraries": '{"probescope": "0.3.0"}'}}, ["release"], "probes conflicts"),
        ({"stage_format": 1}, ["release"], "probes conflicts"),
        ({"info": {"arithmetic": "split"}}, ["arithmetic"], "probes conflicts"),
        ({"info": {"model": "owner/other"}}, ["model"], ""),
    ],
)
def test_a_difference_is_listed_and_warned_of_where_it_matters(
    first, tmp_path, change, listed, warned
):
    runs = [first, made(tmp_path / "second.duckdb", **change)]
    assert [each.what for each in differences(runs)] == listed
    assert bool(warning(runs, ["veracity", ("statements", "facts")])) == ("probes" in warned)
    assert bool(warning(runs, [("questions", "towns")])) == ("conflicts" in warned)
