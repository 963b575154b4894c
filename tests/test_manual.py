"""The manual's commands, studies and links. Its Python is run by test_api.py and test_export.py."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from documented import code_blocks, text_of
from tiny_runs import write_statements
from transcript_runs import write_transcripts
from typer.testing import CliRunner

from probescope.app.sections import glossary
from probescope.cli import app
from probescope.db.reader import Run
from probescope.pipelines.study import read_study

ROOT = Path(__file__).parents[1]
PAGES = {
    page: page.read_text(encoding="utf-8")
    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md")))
}
COMMAND = re.compile(r'^(?: {4})?probescope ((?:"[^"]*"|\\\n|[^"\n])+)', re.MULTILINE)
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```|^( {4}probescope .*?)$", re.MULTILINE | re.DOTALL)
COMMANDS = [
    shlex.split(line.replace("\\\n", " "), comments=True)
    for text in PAGES.values()
    for _, fenced, indented in BLOCK.findall(text)
    for line in COMMAND.findall(fenced or indented)
]


def needs_a_server_or_hours(words):
    return words[0] in ("serve", "demo") or any(word.endswith(".toml") for word in words)


@pytest.mark.parametrize("words", list(filter(needs_a_server_or_hours, COMMANDS)), ids=" ".join)
def test_long_commands_parse(words):
    command = typer.main.get_command(app).commands[words[0]]
    assert command.make_context(words[0], words[1:]).params
    assert all((ROOT / word).exists() for word in words if word.startswith("examples/"))


def test_all_other_commands_run(smol_run, tiny_llama, tmp_path, monkeypatch):
    """In order, with a tiny model for new runs, and a smaller run in the demo's place."""
    monkeypatch.chdir(tmp_path)
    Path("results").mkdir()
    shutil.copy(smol_run, "results/demo.duckdb")
    for folder in ("examples", "pipelines"):
        Path(folder).symlink_to(ROOT / folder)
    statements = pd.read_csv(write_statements(Path("mine.csv")), dtype=str)
    write_transcripts(Path("transcripts.jsonl"))
    statements.to_excel("claims.xlsx", index=False)
    facts = {"city": statements["subject"].unique()[:40], "country": ["Peru", "Chad"] * 20}
    pd.DataFrame(facts).to_csv("facts.csv", index=False)
    width = Run(smol_run).info.hidden_size
    np.save("my-probe.npy", np.random.default_rng(0).normal(size=width))
    np.save("one-layer.npy", np.random.default_rng(0).normal(size=(len(statements), width)))
    np.save("mine.npy", np.random.default_rng(0).normal(size=(len(statements), 2, 8)))

    quick = [words for words in COMMANDS if not needs_a_server_or_hours(words)]
    assert len(quick) > 20
    for number, words in enumerate(dict.fromkeys(map(tuple, quick))):
        stand_ins = {
            # A run of answers alone fails unless its model says Yes or No.
            "--model": Run(smol_run).info.model
            if "--answers" in words or words[0] in ("audit", "score")
            else tiny_llama[0],
            "doctor": tiny_llama[0],
            "--layers": 1,
            "--layer": 14,
        }
        words = [stand_ins.get(a, b) for a, b in zip(("", *words), words, strict=False)]
        if words[0] == "run":
            words += ["--limit", 100] + ["--name", number] * ("--name" not in words)
        # The guide's probe would be refused by the model that stands in for its own.
        if "answer_log" in words or (words[0] == "export" and "cities-probe.safetensors" in words):
            words[1] = "results/demo.duckdb"
        words += ["--no-steer"] * (words[0] == "audit" and "--scores" not in words)
        words += ["--limit", 40] * (words[0] == "audit" and "--model" in words)
        result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == 0, (words, result.output)


def test_the_guide_judges_the_examples_claims():
    lines = code_blocks("guides/paper.md", "sh")[0].splitlines()
    (words,) = (line.split()[1:] for line in lines if line.startswith("python "))
    printed = subprocess.check_output([sys.executable, *words], cwd=ROOT)
    assert {b"S1", b"T1", b"X1"} <= {*re.findall(rb"^\| (\w+)\.", printed, re.MULTILINE)}


def test_the_index_lists_every_page():
    linked = re.findall(r"\]\(([^)#]+)", text_of("README.md"))
    pages = {*ROOT.glob("docs/**/*.md")} - {ROOT / "docs" / "README.md"}
    assert {ROOT / "docs" / name for name in linked} == pages


def test_the_glossary_agrees_with_the_dashboards():
    ours = dict(re.findall(r"^\| (.+?) \| (.+) \|$", text_of("README.md", "Glossary"), re.M))
    pages = (glossary.OVERVIEW, glossary.DEFINED, glossary.AUDIT, glossary.COSINES)
    shared = ours.keys() & {term for terms in pages for term in terms}
    assert len(shared) > 20
    # The Audit page defines a rival by the line above it.
    differing = {term for term in shared if all(terms.get(term) != ours[term] for terms in pages)}
    assert differing <= {"Rival"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_studies_are_valid_and_links_lead_somewhere(page):
    for language, block, _ in BLOCK.findall(PAGES[page]):
        if language == "toml":
            assert read_study(None, {"model": "m", "statements": "cities"} | tomllib.loads(block))
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", PAGES[page])):
        name, _, anchor = target.partition("#")
        linked = (page.parent / name).resolve() if name else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[linked], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
