"""Sentences that would mislead even with the right numbers in them."""

import json

import numpy as np
import pytest

from probescope.pipelines.analyses.audit.phrases import AUC, AUC_GAP, interval
from probescope.pipelines.analyses.audit.record import Audit, complete
from probescope.pipelines.analyses.audit.scored import shortage, too_few
from probescope.pipelines.analyses.audit.wording import headline

ABOUT = {"audit": "a", "probe": "mine", "source": None, "rule": None, "layer": 1}
ABOUT |= {"pooling": "last_token", "fitted_on": None, "settings": json.dumps({"ask": 40})}
DOMAIN = {"domain": "sums", "rule": "absolute", "verdict": "correctness", "reversed": False}
DOMAIN |= {"out_of_fold": False, "n": 80, "left_out": 0, "note": None}


def row(statistic, value, low, high, **rest):
    numbers = {"value": value, "low": low, "high": high, "level": 0.95, "n": 50}
    return {"data": "places", "unit": "statement", "statistic": statistic} | numbers | rest


def reads(finding, *more):
    key = {"data": "sums", "unit": "answer", "rule": "absolute", "null_low": 0.4, "null_high": 0.6}
    rows = [
        row("oc_effect", 0.69, 0.6, 0.8, finding=finding),
        row("sj_effect", 0.5, 0.4, 0.6, finding="none"),
        row("conflict_auc", 0.38, 0.27, 0.49),
        row("length_share", 0.1, 0, 0.2),
    ]
    return [each | key for each in (*rows, *more)]


def baselines(key, *rows):
    others = {"char_ngrams", "length", "log_prob", "p_yes"} - {key}
    refused = [row("advantage", *[None] * 3, against=name, reason="No.") for name in others]
    return [row("auc", 0.71, 0.6, 0.8), *(each | {"against": key} for each in rows), *refused]


def audit_of(**parts):
    rows = [each for part, own in parts.items() for each in complete(part, own)]
    return Audit(ABOUT, [DOMAIN], rows)


def page(**parts):
    return " ".join(str(audit_of(**parts)).split())


def test_a_baseline_on_fewer_rows_gives_both_aucs_there_and_the_reason():
    rows = row("auc", 0.3, 0.2, 0.4, n=30), row("advantage", 0.65, 0.5, 0.7, n=30)
    said = page(baselines=baselines("p_yes", *rows, row("paired_auc", 0.95, 0.8, 1, n=30)))
    assert "beats the model's own P(Yes), which is below chance (AUC 0.95 against 0.30)" in said
    assert "+0.65 [+0.50 to +0.70] on 30 statements" in said
    assert "asked about 40 (--ask) and gave no clear Yes or No for 10." in said


def test_it_sides_with_a_label_only_if_that_effect_is_claimed():
    assert "sides with correctness" in page(reads=reads("claimed"))
    assert "sides with" not in page(reads=reads("like_random"))


def test_an_effect_that_grew_is_not_said_to_have_gone():
    grown = row("oc_effect", 0.8, 0.5, 0.86, against="log_prob", finding="does_not_survive")
    said = page(reads=reads("claimed", grown))
    assert said.count("no longer clear of chance once log-probability is taken out") == 2
    assert "survive" not in said


def test_the_summary_says_where_the_probe_fails():
    statements = [
        row("auc", 0.71, 0.6, 0.8),
        row("affirmative_auc", 0.9, 0.8, 1),
        row("negated_auc", 0.17, 0.1, 0.3),
    ]
    level = baselines("char_ngrams", row("auc", 0.7, 0.6, 0.8), row("advantage", 0.01, -0.1, 0.1))
    assert headline(audit_of(reads=reads("claimed"), statements=statements, baselines=level))[
        1
    ] == (
        "Negation reverses it on places (AUC 0.17). "
        "It is not shown to beat the text alone on places."
    )
    assert len(headline(audit_of(reads=reads("claimed"), statements=statements[:2]))) == 1


@pytest.mark.parametrize(
    ("numbers", "scale", "expected"),
    [
        ((-0.2, -0.42, -0.0015), AUC_GAP, "-0.200 [-0.420 to -0.002]"),
        ((0.38, 0.27, 0.497), AUC, "0.380 [0.270 to 0.497]"),
        ((0.8, 0.5, 0.86), AUC, "0.80 [0.50 to 0.86]"),
        ((0.999, 0.997, 1), AUC, "0.999 [0.997 to 1.000]"),
        ((1, 1, 1), AUC, "1.00 [no interval: all resamples agree]"),
    ],
)
def test_rounding_hides_nothing(numbers, scale, expected):
    assert interval(row("auc", *numbers), scale) == expected


def test_the_minimum_is_of_groups_and_not_of_rows():
    true = np.arange(80) % 2 == 0
    nine, ten = (np.arange(80) // 2 % count for count in (9, 10))
    assert "9 with true rows" in too_few(nine, "subject", "", true=true, false=~true)
    assert too_few(ten, "subject", "", true=true, false=~true) is None
    cells = np.repeat(list("ABCD"), 20)
    assert shortage(cells, nine) == "A 9, B 9, C 9, D 9"
    assert shortage(cells, ten) is None
