"""Asking in blocks: work is reused, the asking stops at full cells, and answers outlive a cache."""

import shutil
from collections import Counter

import numpy as np
import pytest
from answering_models import context_of, model_that_says, study_of, write_yes_no_questions
from tiny_runs import assert_same_results

from probescope.db.reader import Run
from probescope.pipelines.analyses.self_judgement import judging
from probescope.pipelines.backends.nnsight import generation, reading
from probescope.pipelines.backends.workers import InProcess
from probescope.pipelines.run import run_study
from probescope.pipelines.services.pilot import forecast

pytestmark = pytest.mark.slow


@pytest.fixture
def work(tmp_path, monkeypatch):
    """Counts the prompts that the model continues, and the texts that it reads."""
    monkeypatch.setenv("PROBESCOPE_CACHE", str(tmp_path / "cache"))
    model_that_says(tmp_path / "m", Yes=13, No=13, end=12)
    done = Counter()
    for module, name in ((generation, "sample"), (reading, "read")):

        def counting(network, rows, *rest, name=name, real=getattr(module, name)):  # noqa: B008
            done[name] += len(rows)
            return real(network, rows, *rest)

        monkeypatch.setattr(module, name, counting)
    return done


def settings(folder, fill=0, /, **source):
    return {
        "questions": [write_yes_no_questions(folder, 400) | source],
        "self_judgement": {"controls": ["second_draw"], "tau": 0.5, "fill": fill},
        "layers": [1],
    }


def run(folder, out, fill=0, source=None, **listeners):
    study = study_of(folder / "m", **settings(folder, fill, **source or {}))
    return Run(run_study(study, folder / out, **listeners))


def stop_at(asked):
    def listen(title, done, total):
        if title.startswith("Answering") and done >= asked:
            raise KeyboardInterrupt

    return listen


def least(finished):
    return finished.table("quadrant_counts", rule="absolute")["n"].min()


def test_a_pilot_a_larger_limit_and_a_smaller_one_share_their_blocks(tmp_path, work):
    context = context_of(tmp_path / "m", **settings(tmp_path))
    (first,) = forecast(context, 40)
    assert first.piloted == work["sample"] == 50
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, "out", on_progress=stop_at(100))
    assert work["sample"] == 100
    work.clear()
    assert len(run(tmp_path, "out", source={"limit": 100}).table("questions")) == 100
    assert not work
    (again,) = forecast(context, 40)
    assert (work["sample"], again.conflicts) == (25, first.conflicts)  # one block, for its time
    assert again.cache_bytes == pytest.approx(first.cache_bytes, rel=0.5)


def test_the_asking_stops_at_the_first_block_that_fills_the_cells(tmp_path, work):
    short = run(tmp_path, "short", fill=1000, source={"limit": 100, "samples": 5})
    assert short.records("domains", ["fill", "filled"]) == [{"fill": 1000, "filled": False}]
    full = run(tmp_path, "full", fill=1000, source={"fill": int(least(short)) + 1, "samples": 5})
    assert least(full) > least(short)
    assert work["sample"] == len(full.table("questions")) == 200
    assert (len(full.table("answers")), full.table("domains")["filled"][0]) == (1000, True)
    limited = run(tmp_path, "limited", source={"limit": 200, "samples": 5})
    for name in ("funnel", "judgements", "conflict_estimates", "directions"):
        assert full.table(name).astype(str).equals(limited.table(name).astype(str)), name


def test_a_forced_choice_stops_in_the_same_way(tmp_path, work, monkeypatch):
    # The random model says Yes to nearly every letter, so its log-odds are scrambled.
    monkeypatch.setattr(judging, "label_log_odds", lambda p: (np.sin(1e3 * (p[0] - p[1])), 1.0))
    rows = (f"Pick {n},x,y,{'AB'[n % 2]}" for n in range(300))
    (tmp_path / "pick.csv").write_text("\n".join(["question,A,B,answer", *rows]))
    given = {"questions": [str(tmp_path / "pick.csv")], "self_judgement": {"fill": 15, "tau": 0.5}}
    finished = Run(run_study(study_of(tmp_path / "m", **given), tmp_path))
    assert least(finished) >= 15
    assert work["read"] == 2 * len(finished.table("questions")) < 600


def test_a_run_that_loses_its_cache_at_each_stop_samples_nothing_twice(tmp_path, work):
    def stop(*_):
        raise KeyboardInterrupt

    expected = run(tmp_path, "expected", fill=3)
    sampled = work.pop("sample")
    assert sampled < 400
    for listener in ({"on_progress": stop_at(25)}, {"on_published": stop}):
        shutil.rmtree(tmp_path / "cache")
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path, "out", fill=3, **listener)
    shutil.rmtree(tmp_path / "cache")
    shutil.copytree(tmp_path / "out", tmp_path / "moved")
    assert_same_results(run(tmp_path, "moved", fill=3).path, expected.path)
    assert work.pop("sample") == sampled
    assert [path.name for path in (tmp_path / "moved").glob("[!.]*")] == ["t.duckdb"]


@pytest.mark.parametrize("change", [{"samples": 7}, {"max_new_tokens": 5}, {"answer_start": "So"}])
def test_kept_answers_serve_no_other_request(tmp_path, work, change):
    for source in ({}, change):
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path, "out", source=source, on_progress=stop_at(25))
    assert work["sample"] == 50


def test_several_workers_share_out_several_blocks_and_stop_at_the_same_one(
    tmp_path, work, monkeypatch
):
    expected, handed_out, real = run(tmp_path, "alone", fill=3), [], InProcess.map
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setattr(InProcess, "count", 4)
    monkeypatch.setattr(InProcess, "map", lambda *a: handed_out.append(len(a[2])) or real(*a))
    assert_same_results(run(tmp_path, "four", fill=3).path, expected.path)
    assert handed_out[0] == 5  # the shards of 200 questions


def test_a_damaged_block_is_made_again(tmp_path, work):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, "out", on_progress=stop_at(25))
    (file,) = (tmp_path / "out").glob("*/*.json.gz")
    whole = file.read_bytes()
    file.write_bytes(whole[:-20])
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, "out", on_progress=stop_at(25))
    assert file.read_bytes() == whole
