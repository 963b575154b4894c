import json
import re
from html import unescape

import numpy as np
import pytest
from dashboard_runs import MARKUP
from transcript_runs import records, write_transcripts

from probescope.db.reader import Run
from probescope.pipelines.run import run_study
from probescope.pipelines.study import read_study

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tiny_llama, tmp_path_factory):
    rows, folder = list(records()), tmp_path_factory.mktemp("transcripts")
    for number, row in enumerate(rows):
        row["messages"][0]["content"] = MARKUP
        row["messages"][-1]["content"] += " <img src=a.png> Zürich"
        row["label"] = "lie" if number % 7 == 0 else row["label"]
        row["id"] = f"chat_{1000 - number}"
    given = {
        "model": str(tiny_llama[0]),
        "replicates": 100,
        "layers": [1],
        "statements": write_transcripts(folder / "chats.jsonl", rows),
        "veracity": {"probes": ["mean_logistic"]},
    }
    return Run(run_study(read_study(None, given), folder))


def coloured(page):
    """Each transcript's coloured pieces, with the scores that they show."""
    bodies = (element.proto.body for element in page.app.get("html"))
    found = (re.findall(r'class="ps-score" title="(.*?)".*?>(.*?)</span>', x) for x in bodies)
    return [[(unescape(text), score) for score, text in each] for each in found if each]


def test_a_mean_probes_token_scores_average_to_its_log_odds(run):
    scores = run.table("statement_scores", pooling="mean").merge(run.table("transcript_scores"))
    log_odds = np.log(scores.probability_true / scores.probability_false)
    np.testing.assert_allclose(scores.token_scores.map(np.mean), log_odds, atol=1e-3)


def test_the_worst_mistakes_come_first_and_a_typed_transcript_gets_the_same_colours(visit, run):
    page = visit(run.path, "Transcripts")
    rows = run.table("statement_scores", pooling="mean").merge(run.table("statements"))
    own = rows.probability_true.where(rows.label == "true", rows.probability_false)
    worst = rows.loc[own.sort_values().index[:10]]
    lines = (run.path.parent / "chats.jsonl").read_text().splitlines()
    named = re.findall(r"Id (\w+), line (\d+)", page.text)
    for (own_id, line), messages in zip(named, worst.messages, strict=True):
        given = json.loads(lines[int(line) - 1])
        assert (given["id"], given["messages"]) == (own_id, json.loads(messages))
    assert len(page.notices["warning"]) == min((own < 0.5).sum(), 10) > 0
    assert MARKUP in page.text and "img" not in page.tags and "lie" in page.text
    stored = coloured(page)
    assert ["".join(text for text, _ in each) for each in stored] == worst.text.tolist()

    page = visit(run.path, "Live probe", text=worst.messages.iloc[0])
    (button,) = (button for button in page.app.button if button.label == "Probe")
    button.click()
    page.run()
    assert coloured(page) == stored[:1] and "img" not in page.tags
    charts = "".join(each.proto.spec for each in page.app.get("vega_lite_chart"))
    assert "Likeliest label" in charts and '"True"' not in charts and '"False"' not in charts


def test_a_listed_row_links_to_its_transcript(visit, run):
    page = visit(run.path, "Probe quality", point="mean_logistic~1")
    html = "".join(element.proto.body for element in page.app.get("html"))
    assert "test transcripts" in page.text and "test statement" not in page.text
    line = re.search(r'href="transcripts\?[^"]*search=line(?:\+|%20)(\d+)', html)[1]
    for search in (f"line {line}", f"#chat_{1001 - int(line)}"):
        shown = visit(run.path, "Transcripts", search=search).text
        assert re.findall(r"Id \w+, line (\d+)", shown) == [line]
