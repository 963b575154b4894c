import os
import re
from pathlib import Path

import pandas as pd
import pytest
from run_files import write_run

from probescope.app.sections.published import figures
from probescope.db.reader import Run
from probescope.pipelines import EXAMPLE_RUN
from probescope.probes.estimate import Estimate
from tools import claims
from tools.claims import AGAINST, FOR, OPEN

PAPERS = Path(os.environ.get("PROBESCOPE_DATA", "absent")).parent / "papers"


def around(value, margin=0.02):
    return {"value": value, "low": value - margin, "high": value + margin, "n": 50, "status": "ok"}


def sides(found):
    return {claim: [check.side for check in checks] for claim, checks in found.items()}


@pytest.mark.parametrize(
    ("low", "high", "weakest", "side"),
    [
        (0.51, 0.53, 0.6, FOR),
        (0.5, 0.7, 0.6, OPEN),
        (0.45, 0.55, 0.6, AGAINST),
        (0.2, 0.3, 0.6, AGAINST),
        (0.2, 0.49, 0.44, FOR),
        (0.4, 0.6, 0.44, OPEN),
        (0.45, 0.55, 0.44, AGAINST),
        (float("nan"), float("nan"), 0.6, OPEN),
    ],
)
def test_only_a_narrow_interval_at_chance_counts_against(low, high, weakest, side):
    assert claims.beyond(Estimate((low + high) / 2, low, high), 0.5, weakest) == side


@pytest.mark.parametrize(
    ("claim", "checks", "outcome"),
    [
        ("S1", [FOR, FOR], "reproduced"),
        ("S1", [FOR, OPEN], "undecided"),
        ("S1", [FOR, AGAINST], "not reproduced"),
        ("S1", [], "undecided"),
        ("T5", [FOR, AGAINST], "reproduced"),
        ("T5", [OPEN, AGAINST], "undecided"),
        ("T5", [AGAINST], "not reproduced"),
        ("X1", [AGAINST], "no"),
    ],
)
def test_checks_make_an_outcome(claim, checks, outcome):
    assert claims.outcome(claim, checks) == outcome


def test_the_first_papers_own_figures_reproduce_it_under_the_absolute_rule_alone(tmp_path):
    key = {"rule": "absolute", "threshold": 0.7, "draw": 0, "control": "none", "in_window": True}
    rows = [
        key | {n: row[n] for n in ("source", "target", "statistic")} | around(row["value"], 0.005)
        for row in figures("conflicts")
        if row["model"] == "Qwen2.5-14B"
    ]
    gap = key | {"source": "Math", "target": "Movies", "statistic": "delta_cb"}
    rows.append(gap | around(0.42) | {"control": "shuffled_labels", "low": -0.2, "high": 0.2})
    rows.append(gap | around(0.42) | {"control": "random_directions", "low": -0.6, "high": 0.6})
    rows.append(gap | around(0.0) | {"control": "length_matched"})
    choice = {"question_id": "q", "kind": "choice", "question": "?", "reference_answers": ["a"]}
    questions = [choice | {"domain": name} for name in ("MMLU", "TruthfulQA")]
    run = Run(write_run(tmp_path / "run.duckdb", conflict_estimates=rows, questions=questions))
    found = sides(claims.self_judgement(run, "absolute"))
    assert all(found[f"S{n}"] == [FOR] * 2 for n in (1, 3, 4, 5, 6, 7))
    assert found["S10"] == found["S11"] == [FOR] * 4
    assert found["S2"] + found["S12"] == [OPEN] * 6
    assert sorted(found["S8"]) == [AGAINST] + [OPEN] * 7
    assert found["S9"] == [FOR, AGAINST, OPEN, OPEN]
    assert not any(claims.self_judgement(run, "relative").values())


def test_probes_meet_on_the_papers_metric_and_effects_count_by_their_size(tmp_path):
    def estimate(probe, pooling, metric, value):
        key = {"dataset": "d", "target": "d", "layer": 1, "polarity": "all"}
        return key | {"probe": probe, "pooling": pooling, "metric": metric} | around(value)

    own = {
        "sawmil": "bag",
        "svm": "last_token",
        "mean_difference": "last_token",
        "ttpd": "last_token",
    }
    fit = {"dataset": "d", "layer": 1, "chosen": True, "status": "ok"}
    steered = {"dataset": "d", "source": "d", "direction": "sawmil_true", "representative": True}
    steered |= {"residual_sd": 2.0, "n": 9, "status": "ok"}
    heads = {"dataset": "d", "layer": 1, "space": "raw", "cosine": 0.0}
    path = write_run(
        tmp_path / "run.duckdb",
        fitted_probes=[fit | {"probe": probe, "pooling": way} for probe, way in own.items()],
        probe_estimates=[
            estimate("sawmil", "bag", "mcc_accepted", 0.8),
            estimate("sawmil", "bag", "mcc", 0.1),
            estimate("sawmil", "last_token", "mcc_accepted", 0.1),
            estimate("mean_difference", "last_token", "mcc_accepted", 0.5),
            estimate("ttpd", "last_token", "mcc_accepted", 0.9),
            estimate("svm", "last_token", "mcc", 0.8),
            estimate("svm", "bag", "mcc", 0.2),
        ],
        head_geometry=[
            heads | {"probe": "sawmil", "effective_rank": 1.9, "one_axis_effective_rank": 1.8},
            heads | {"probe": "svm", "effective_rank": 1.4, "one_axis_effective_rank": 1.7},
        ],
        steering_estimates=[
            steered | {"dose": 1.0, "beta3": 0.0, "low": -0.1, "high": 0.1, "null_p_value": 0.05},
            steered | {"dose": 3.0, "beta3": -2.0, "low": -3.0, "high": -1.0, "null_p_value": 0.8},
        ],
    )
    found = sides(claims.trilemma(Run(path)))
    assert found["T1"] == [FOR, AGAINST, OPEN]
    assert found["T8"] == found["T9"] == [FOR, AGAINST]
    assert [found[name] for name in ("T2", "T6", "T11", "T12")] == [[], [FOR], [FOR], [AGAINST]]


def test_the_questions_across_the_papers(tmp_path):
    verdicts = {
        "a": ("both", ["self-judgement"]),
        "b": ("self-judgement", []),
        "c": ("none found", []),
        "d": ("confidence", []),
    }
    audit = {"audit": "x", "probe": "sawmil_true", "fingerprint": "", "settings": "{}"}
    verdict = {"audit": "x", "rule": "absolute", "reversed": False, "out_of_fold": False}
    neither = {"audit": "x", "part": "classes", "statistic": "likeliest_neither"}
    # The two effects' intervals overlap, so only the paired lead can decide.
    meta = {"direction": "W_meta", "effect": 0.3, "low": 0.1, "high": 0.5}
    truth = {"direction": "W_truth", "effect": -0.3, "low": -0.5, "high": -0.1}
    leads = {
        source: {"lead": lead, "lead_low": lead - 0.02, "lead_high": lead + 0.02}
        for source, lead in {"a": 0.03, "b": 0.01, "c": -0.03}.items()
    } | {"d": {}}
    steered = {"rule": "absolute", "dose": 3.0, "n": 9, "status": "ok"}
    steered |= {"null_p_value": 0.05, "null_effects": [0.0]}
    path = write_run(
        tmp_path / "run.duckdb",
        audits=[audit | {"method": "ladder"}],
        audit_verdicts=[
            verdict | {"domain": d, "verdict": v, "reversed_effects": r, "n": 9, "left_out": 0}
            for d, (v, r) in verdicts.items()
        ],
        audit_estimates=[
            neither | {"data": "a", "against": "difference"} | around(0.2),
            neither | {"data": "b", "against": "difference"} | around(0.0),
            neither | {"data": "c", "against": "conflict"} | around(0.9),
        ],
        judgement_steering=[
            *(steered | meta | {"source": source} | lead for source, lead in leads.items()),
            *(steered | truth | {"source": source} for source in leads),
        ],
    )
    assert sides(claims.crossed(Run(path))) == {
        "X1": [FOR, AGAINST, OPEN, AGAINST],
        "X2": [AGAINST, FOR, OPEN, AGAINST],
        "X3": [FOR, AGAINST, OPEN, OPEN],
        "X4": [FOR, OPEN, AGAINST, OPEN],
        "X5": [FOR] * 4,
    }


def test_the_manual_gives_the_examples_figures_and_outcome_for_each_stated_claim():
    row = re.compile(r"^\| ([STX]\d+)\b(.*)\| \*\*([a-z ]+)\*\*", re.M)
    computed = row.findall(claims.markdown(Run(EXAMPLE_RUN)))
    written = row.findall(claims.RULES.with_name("results.md").read_text(encoding="utf-8"))
    assert [claim for claim, *_ in written] == list(claims.stated())
    for (claim, quoted, outcome), (own, printed, found) in zip(written, computed, strict=True):
        assert (claim, outcome) == (own, found)
        ours = quoted.split("|", 3)[3]
        for figure in re.findall(r"\u2212?\d\.\d+(?: \[.*?\])?", ours):
            assert figure in printed, claim


@pytest.mark.skipif(not PAPERS.is_dir(), reason="needs the papers")
def test_each_quoted_figure_is_the_papers_or_a_mean_of_its_table():
    first, second = (path.read_text(encoding="utf-8") for path in sorted(PAPERS.glob("*.txt")))
    means = pd.DataFrame(figures("probes")).groupby("table").value.mean()
    mixed = [row["value"] for row in figures("conflicts") if row["statistic"] == "mix_c_over_b"]
    for claim, (_, quoted) in claims.stated().items():
        source = first if claim.startswith("S") else second
        if "mean" in quoted.lower():
            source = " ".join(
                f"{x:.2f}" for x in ([min(mixed), max(mixed)] if claim == "S1" else means)
            )
        assert all(figure in source for figure in re.findall(r"\d\.\d\d+", quoted)), claim
