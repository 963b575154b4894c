"""What a visitor's file may cost, and what is left of it afterwards."""

import io
import pickle
import sys
import tempfile
import zipfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from run_files import SMALL_MODEL_RUN

import probescope
from probescope.app.sections.remedies import PROBE_MENUS, TABLE_MENUS, in_words
from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines import EXAMPLE_SCORES
from probescope.pipelines.data.table import TableLimits, check_size
from probescope.pipelines.services.audit import uploads
from probescope.pipelines.services.audit.uploads import ProbeChoices, TableChoices, Upload
from probescope.pipelines.services.live.audit import _in_steps

ROWS = pd.read_csv(EXAMPLE_SCORES, nrows=120).drop(columns=["domain", "mean_difference"])
VECTOR = np.ones(960)


@pytest.fixture(autouse=True)
def nothing_is_left(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert not list(folder.iterdir())


def csv(rows, encoding="utf-8"):
    return Upload.named("mine.csv", rows.to_csv(index=False).encode(encoding, "replace"))


def npz(name="mine.npz", **arrays):
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return Upload.named(name, file.getvalue())


def audited(upload, **choices):
    return uploads.audit_uploaded_table(upload, TableChoices(**choices))


def probe(upload, **choices):
    return uploads.uploaded_probe(upload, Run(SMALL_MODEL_RUN), ProbeChoices(**choices))


def test_the_example_is_the_manuals_table():
    assert (
        EXAMPLE_SCORES.read_bytes()
        == (Path(__file__).parents[4] / "examples/scores.csv").read_bytes()
    )


@pytest.mark.parametrize(
    ("upload", "menu", "choices"),
    [
        (csv(ROWS.rename(columns={"score": "x"})), "score", {"scores": ["x"]}),
        (
            csv(ROWS.assign(question=ROWS.question + "é"), "cp1252"),
            "encoding",
            {"encoding": "cp1252"},
        ),
        (
            csv(ROWS.assign(correct=ROWS.correct + 1)),
            "labels",
            {"labels": {"2": "true", "1": "false"}},
        ),
        (
            csv(ROWS.assign(is_hallucinated=ROWS.correct)),
            "correct",
            {"columns": {"correct": "correct"}},
        ),
    ],
)
def test_a_refusal_names_the_menu_that_mends_it_as_the_option_does(upload, menu, choices, tmp_path):
    refused = audited(upload)
    said = in_words(refused.refusal, TABLE_MENUS)
    assert refused.audit is None
    assert said.startswith("mine.csv")
    assert f"“{TABLE_MENUS[menu]}”" in said
    assert "--" not in said
    assert set(choices.get("labels", ())) <= set(refused.label_values)

    found = audited(upload, **choices)
    (path := tmp_path / "mine.csv").write_bytes(upload.data)
    assert_frame_equal(found.audit.estimates, probescope.audit_scores(path, **choices).estimates)
    assert found.roles["correct"] == "correct"
    assert found.grades == (
        {"2": True, "1": False} if menu == "labels" else {"1": True, "0": False}
    )


def test_advice_that_no_menu_can_follow_is_dropped_and_its_warning_kept():
    assert in_words("A cue can pass: give it as --cue. Mind it.", {}) == "A cue can pass. Mind it."
    assert in_words("It is old. Make it again with: audit a.duckdb --layer 1", {}) == "It is old."


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet", "xlsx"])
def test_each_limit_holds_in_each_format_and_only_for_uploads(form, monkeypatch):
    def refusal(rows):
        file = io.BytesIO()
        {
            "csv": lambda: rows.to_csv(file, index=False),
            "jsonl": lambda: rows.to_json(file, orient="records", lines=True),
            "parquet": lambda: rows.to_parquet(file),
            "xlsx": lambda: rows.to_excel(file, index=False),
        }[form]()
        return audited(Upload.named(f"a.{form}", file.getvalue())).refusal

    monkeypatch.setattr(uploads, "TABLE_LIMITS", TableLimits(megabytes=1, rows=50, columns=7))
    assert refusal(ROWS[:50].assign(a=1)) == ""
    assert "over 50 rows" in refusal(ROWS[:51])
    assert "over 7 columns" in refusal(ROWS[:50].assign(a=1, b=2))
    assert "over 1 MB" in refusal(ROWS[:50].assign(a="x" * 30_000))
    check_size(Path("other.csv"), 2_000_000, 51, 8)


def test_too_many_domains_and_too_many_audits_are_refused():
    many = csv(ROWS.assign(domain=ROWS.index % 13))
    assert "13 domains" in audited(many).refusal
    with ExitStack() as others:
        for _ in range(uploads.AT_ONCE):
            others.enter_context(uploads.place_for("tables"))
        with pytest.raises(ProbescopeError, match="Try again"):
            audited(many)
    assert audited(many, columns={"domain": ""}).audit.verdicts.keys() == {"all"}


@pytest.mark.parametrize("name", ["../../a.csv", "C:\\b\\a.csv", "owner/a.csv", "/etc/a.csv"])
def test_a_files_name_leads_nowhere(name):
    assert Upload.named(name, b"").name == "a.csv"


def test_no_pickle_is_opened_under_any_name(tmp_path):
    class Marks:
        def __reduce__(self):
            return Path.touch, (tmp_path / "opened",)

    data = pickle.dumps(Marks())
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as file:
        file.writestr("probe/data.pkl", data)
    for name in ("a.pt", "a.pkl", "a.ckpt"):
        with pytest.raises(ProbescopeError, match="pickle"):
            Upload.named(name, data).is_probe  # noqa: B018
    for upload in (
        Upload("a.npy", data),
        Upload("a.npz", archive.getvalue()),
        npz(w=np.array([Marks()])),
    ):
        with pytest.raises(ProbescopeError, match="pickle"):
            probe(upload, layer=1)
    assert not (tmp_path / "opened").exists()


def test_a_probe_is_read_with_no_model_and_the_one_that_it_names_is_only_compared(monkeypatch):
    monkeypatch.setitem(sys.modules, "probescope.pipelines.backends.nnsight.checkpoint", None)
    assert probe(npz("layer_7.npz", w=VECTOR)).layer == 7
    assert probe(npz("layer_7.npz", w=VECTOR), numbering="input").layer == 6
    for upload, menu, choices in (
        (npz(w=VECTOR), "layer", {"layer": 3}),
        (npz(a=VECTOR, c=-VECTOR, layer=3), "tensor", {"tensor": "a"}),
        (npz(w=VECTOR, layer=3, model="/some/folder"), "any-model", {"any_model": True}),
    ):
        with pytest.raises(ProbescopeError) as refusal:
            probe(upload)
        said = in_words(str(refusal.value), PROBE_MENUS)
        assert PROBE_MENUS[menu] in said
        assert "--" not in said
        found = probe(upload, higher=False, pool="mean", **choices)
        assert (found.layer, found.answer_pooling) == (3, "mean")
        assert (found.direction().readout == -VECTOR).all()
    with pytest.raises(ProbescopeError, match="501 arrays"):
        probe(npz(**{f"w{at}": VECTOR[:2] for at in range(501)}), layer=1)
    with pytest.raises(ProbescopeError, match="limit"):
        probe(npz(w=np.zeros(2**26 + 1, np.uint8)), layer=1)


def test_work_stands_still_between_its_turns_and_ends_when_it_is_given_up():
    done = []

    def work(report):
        try:
            for step in range(3):
                done.append(step)
                report("Reading", step, 4)
            return "result"
        finally:
            done.append("ended")

    steps = _in_steps(work)
    assert (next(steps), next(steps), done) == (("Reading", 0), ("Reading", 0.25), [0, 1])
    steps.close()
    assert done == [0, 1, "ended"]
    assert list(_in_steps(work))[-1] == "result"
