import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from probescope.cli import app, main
from probescope.db.reader import Run
from probescope.errors import ProbescopeError


def call(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_json_is_the_same_for_a_clean_file_and_a_spreadsheets(tmp_path):
    (tmp_path / "a.csv").write_text("statement,label\nÖl is wet.,1\nIce is hot.,0\n", "utf-8")
    saved = "My facts\n\nLABEL;Statement;Remark\nTRUE;Öl\u00a0is wet. ;\n;;\n0,0;Ice is hot.;x\n"
    (tmp_path / "b.txt").write_text(saved, "cp1252", newline="\r\n")
    printed = call("inspect", tmp_path / "a.csv", "--json", "--rows")
    other = call("inspect", tmp_path / "b.txt", "--json", "--rows", "--encoding", "cp1252")
    found = json.loads(printed)
    assert found["unused_columns"] == []
    assert json.loads(other) == found | {"unused_columns": ["remark"]}
    assert (found["kind"], found["rows"]) == ("statements", 2)
    assert found["labels"] == {"true": 1, "false": 1, "neither": 0}
    assert [row["statement"] for row in found["records"]] == ["Öl is wet.", "Ice is hot."]
    assert "records" not in json.loads(call("inspect", tmp_path / "a.csv", "--json"))


def test_the_option_in_the_error_reads_three_codes(tmp_path):
    (path := tmp_path / "a.csv").write_text('"Satz, kurz",Klasse\na,-1\nb,0\nc,1\nd,1\n')
    columns = ("--columns", "statement=Satz, kurz,label=Klasse")
    with pytest.raises(ProbescopeError, match="--columns statement=NAME"):
        call("inspect", path)
    with pytest.raises(ProbescopeError, match="ambiguous") as raised:
        call("inspect", path, *columns)
    mapping = str(raised.value).partition("--labels ")[2].split()[0]
    found = json.loads(call("inspect", path, *columns, f"--labels={mapping}", "--json"))
    assert found["labels"] == {"false": 1, "true": 2, "neither": 1}
    assert "only an example" in str(raised.value)


def test_flags_of_a_run_mean_what_a_studys_keys_mean(tmp_path):
    (log := tmp_path / "log.csv").write_text(
        "Frage,Antwort,Note,p_judge\nWer?,Zoë,gut,0.9\nWer?,Bo,mies,0.2\n", "cp1252"
    )
    (study := tmp_path / "keys.toml").write_text(
        '[[answers]]\ndata = "log.csv"\nencoding = "cp1252"\n'
        "labels = { gut = true, mies = false }\n"
        'columns = { question = "Frage", response = "Antwort", correct = "Note" }'
    )
    flags = ["--encoding", "cp1252", "--labels", "gut=true,mies=false"]
    flags += ["--columns", "question=Frage,response=Antwort", "--columns", "correct=Note"]
    call("run", study, "--out", tmp_path)
    call("run", "--answers", log, *flags, "--out", tmp_path)
    read = json.loads(call("inspect", log, *flags, "--json", "--rows"))["records"]
    for rows in (
        read,
        *(Run(tmp_path / f"{x}.duckdb").records("answers") for x in ("keys", "log")),
    ):
        assert {row["response"]: row["correct"] for row in rows} == {"Zoë": True, "Bo": False}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--columns", "lable=truth"], "Did you mean 'label'"),
        (["--columns", "label"], "takes pairs"),
        (["--labels", "1=maybe"], "true, false, neither"),
        (["--split", "test"], "for Hugging Face datasets"),
        (["--kind", "name"], "for questions"),
        (["--as", "questions"], "no 'question' column"),
    ],
)
def test_an_option_that_does_not_fit_is_refused(tmp_path, flags, message):
    (tmp_path / "a.csv").write_text("statement,truth\na,1\n")
    with pytest.raises(ProbescopeError, match=message):
        call("inspect", tmp_path / "a.csv", *flags)


def test_control_characters_never_reach_the_terminal(tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text('text,label,\x1b[2J\n"\x1b[31mRed\x07\n\u202e",1,\n', "utf-8")
    (tmp_path / "b.csv").write_text("text,\x1b[2J\na,1\n")
    printed = call("inspect", tmp_path / "a.csv", "--rows")
    assert r"\x1b[31mRed\x07\n\u202e" in printed
    monkeypatch.setattr("sys.argv", ["probescope", "inspect", str(tmp_path / "b.csv")])
    with pytest.raises(SystemExit, match=r"\\x1b") as raised:
        main()
    assert (printed + str(raised.value)).replace("\n", "").isprintable()


@pytest.mark.slow
def test_a_named_set_and_a_dataset_folder_are_inspected_without_torch(tmp_path):
    pytest.importorskip("datasets")
    (tmp_path / "train.csv").write_text("statement,label\na,1\n")
    script = f"""
import sys
from probescope.cli import app
for data in ("cities", {str(tmp_path)!r}):
    app(["inspect", data], standalone_mode=False)
assert "torch" not in sys.modules
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "2,800 true, 2,800 false, 1,868 neither" in done.stdout
    assert "1 true, 0 false, 0 neither" in done.stdout
