import json
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from run_files import write_run

from probescope import ProbescopeError
from probescope.cli import app, main
from probescope.db.reader import Run

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


@pytest.fixture
def command(monkeypatch, capsys):
    """Run the command line; gives its exit status or message, and its output."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["probescope", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        return exit_.value.code, capsys.readouterr().out

    return call


def test_run_from_flags_then_query(command, tiny_llama, tmp_path):
    flags = ["--statements", "cities", "--limit", 200, "--layers", "2,0", "--name", "mine"]
    status, out = command("run", "--model", tiny_llama[0], *flags, "--out", tmp_path, "--json")
    assert (status, json.loads(out)["path"]) == (0, str(tmp_path / "mine.duckdb"))
    query = "SELECT DISTINCT run, layer FROM probe_metrics WHERE probe = 'sawmil' ORDER BY layer"
    _, out = command("sql", tmp_path, query, "--json")
    assert json.loads(out) == [{"run": "mine", "layer": 0}, {"run": "mine", "layer": 2}]


def test_sql_json_keeps_small_numbers_nulls_and_lists(command, tiny_run):
    query = "SELECT 1.234e-30::DOUBLE AS p, NULL::INT AS none, [1, 2] AS list, sum(2) AS total"
    _, out = command("sql", tiny_run, query, "--json")
    assert json.loads(out) == [{"p": 1.234e-30, "none": None, "list": [1, 2], "total": 2}]


def test_probe_prints_what_its_json_holds(command, tiny_run):
    arguments = ("probe", tiny_run, "The city of Riga is located in Latvia.")
    verdict = json.loads(command(*arguments, "--json")[1])
    assert sum(verdict["probabilities"].values()) == pytest.approx(1)
    assert f"{verdict['probabilities']['neither']:.3f}" in command(*arguments)[1]


def test_steer_prints_the_stored_estimate(command, tiny_run):
    (row,) = Run(tiny_run).records("steering_effects", direction="sawmil_true", dose=1, layer=1)
    arguments = ("steer", tiny_run.parent, "--layer", 1, "--dose", 1, "--count", 6)
    effect = json.loads(command(*arguments, "--json")[1])
    assert effect["did"]["beta3"] == pytest.approx(row["beta3"], abs=1e-4)
    assert f"beta3 = {effect['did']['beta3']:.4f}, 95% interval" in command(*arguments)[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --model ./no/such/model --statements cities --replace", "There is no folder"),
        ("run --model {model} --statements missing.csv --replace", "missing.csv"),
        ("run --model {model} --statements cities --layers 99 --replace", "no layer 99"),
        ("run --model {model} --statements cities --layers a", "--layers takes numbers"),
        ("run missing.toml", "Cannot read the study"),
        ("probe broken.duckdb text", "broken.duckdb is damaged"),
        ("steer broken.duckdb", "broken.duckdb is damaged"),
        ("serve broken.duckdb", "broken.duckdb is damaged"),
        ("serve nowhere.duckdb", "nowhere.duckdb does not exist"),
        ("sql results nonsense", "The query failed"),
    ],
)
def test_bad_input_gives_one_line_and_leaves_results_alone(
    command, tiny_llama, tiny_run, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    Path("broken.duckdb").write_bytes(tiny_run.read_bytes()[:5000])
    earlier = Path("results/tiny.duckdb")
    earlier.parent.mkdir()
    earlier.write_bytes(tiny_run.read_bytes())
    words = [word.format(model=tiny_llama[0]) for word in arguments.split()]
    status, _ = command(*words, *(["--name", "tiny"] if words[0] == "run" else []))
    assert status.startswith("Error: ") and message in status and "\n" not in status
    assert earlier.read_bytes() == tiny_run.read_bytes()


@pytest.mark.slow
def test_help_and_stored_results_never_import_torch(tiny_run):
    for arguments in (["--help"], ["sql", str(tiny_run), "FROM stages"]):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "probescope", *arguments],
            capture_output=True,
            text=True,
            check=True,
        )
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert "typer" in imported
        assert not imported & {"torch", "transformers", "sklearn"}


def test_every_command_and_option_is_documented():
    manual = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
    for name, verb in typer.main.get_command(app).commands.items():
        section = manual.partition(f"## probescope {name}\n")[2].partition("\n## ")[0]
        options = [p.opts[0] for p in verb.params if p.opts[0].startswith("--")]
        assert section, name
        assert [option for option in options if option not in section] == []


def test_a_run_that_made_nothing_fails_and_says_why(command, tmp_path):
    (tmp_path / "mine.csv").write_text("question,response,reference\nWho?,Ann,Ann\nWho?,Bo,Ann\n")
    status, out = command("run", "--answers", tmp_path / "mine.csv", "--out", tmp_path)
    assert status.startswith("Error: ") and "--model" in status and not out
    assert len(Run(tmp_path / "mine.duckdb").table("answers")) == 2


@pytest.mark.parametrize(
    "arguments",
    ["report {run} --out r.pdf", "report {run} --out r", "run --answers a.csv --out r.duckdb"],
)
def test_an_ending_that_would_mislead_is_refused(command, tmp_path, monkeypatch, arguments):
    run = write_run(tmp_path / "mine.duckdb")
    monkeypatch.chdir(tmp_path)
    before = set(tmp_path.iterdir())
    status, _ = command(*(word.format(run=run) for word in arguments.split()))
    assert ".html" in status or "--name" in status
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("damage", ["cut short", "overwritten"])
def test_a_damaged_run_is_named_and_never_passed_over(tiny_run, tmp_path, capsys, damage):
    whole = tiny_run.read_bytes()
    (tmp_path / "sound.duckdb").write_bytes(whole)
    kept = whole[:20_000]
    (tmp_path / "bad.duckdb").write_bytes(kept if damage == "cut short" else kept.ljust(len(whole)))

    def call(*arguments):
        app(list(map(str, arguments)), standalone_mode=False)

    call("report", tmp_path, "--out", tmp_path / "all.html")
    assert "bad.duckdb" in capsys.readouterr().err
    html = (tmp_path / "all.html").read_text(encoding="utf-8")
    assert ">sound</h1>" in html and "<svg" in html and "run bad " in html
    for arguments in (
        ["report", tmp_path / "bad.duckdb", "--out", tmp_path / "one.html"],
        ["sql", tmp_path, "FROM stages"],
        ["export", tmp_path, "--table", "stages", "--out", tmp_path / "stages.csv"],
    ):
        with pytest.raises(ProbescopeError, match=r"bad\.duckdb"):
            call(*arguments)
