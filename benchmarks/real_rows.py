"""Real rows and activations, for benchmarks that judge a statistical rule.

The model is read through probescope's cache, so it runs only the first time.
"""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from probescope.pipelines.analyses.interventions import judgement_shifts
from probescope.pipelines.analyses.self_judgement.answers import Answer
from probescope.pipelines.analyses.self_judgement.judging import conversation
from probescope.pipelines.analyses.self_judgement.samples import COMPONENTS
from probescope.pipelines.backends.cache import DiskCache
from probescope.pipelines.backends.cached_model import CachedModel, open_checkpoint
from probescope.pipelines.core.backend import EncodedJudging, TokenRequest
from probescope.pipelines.core.examples import Domain, Question
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.core.settings import StatementSource
from probescope.pipelines.core.study import SelfJudgementSettings
from probescope.pipelines.data.loading import load_statements
from probescope.probes.arrays import Floats
from probescope.probes.contrasts import mean_contrasts
from probescope.probes.nulls import unit
from probescope.probes.quadrants import quadrant_letters, relative_judgements

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"  # whose answers the tables hold
LAYERS = (13, 16, 19)
TABLES = Path(__file__).parents[1] / "tests" / "fixtures"


def answers(domain: str) -> tuple[pd.DataFrame, dict[int, Floats]]:
    """The judged pairs of `geography` or `arithmetic`, and each layer at their last tokens."""
    table = pd.read_csv(TABLES / "example-answers.csv.gz", dtype={"question_id": str})
    table = table[table["first_draw"] & (table["domain"] == domain)].reset_index(drop=True)
    asked = _conversations(table)
    readings = [TokenRequest(each.ids[: each.own.stop], each.own[-1:]) for each in asked]
    return table, _last_tokens(readings, domain)


def steered_judgements(domain: str, questions: int) -> Floats:
    """(2, answers): how far W_meta and W_truth move the first questions' Yes/No log-odds."""
    table, layers = answers(domain)
    steered, layer = 2 * questions, LAYERS[-1]
    judgements = relative_judgements(table["log_odds"].to_numpy(), 0.35)
    cells = quadrant_letters(table["correct"].to_numpy(bool), judgements)[steered:]
    source = layers[layer][steered:].astype(np.float64)
    contrasts = mean_contrasts(COMPONENTS, cells, np.ones((1, len(cells))))[:, 0]
    directions = unit(contrasts @ (source - source.mean(axis=0)))
    vectors = directions * (source @ directions.T).std(axis=0)[:, None]
    cases = [each.steering_case() for each in _conversations(table[:steered])]
    return judgement_shifts(_model(), domain, cases, layer, vectors)


def statements(name: str, limit: int) -> tuple[pd.DataFrame, dict[int, Floats]]:
    """A set's statements, and each layer at their last tokens."""
    rows = load_statements(StatementSource(data=name, limit=limit), 0).statements
    encoded = [_model().tokens.statement(row.text) for row in rows]
    readings = [TokenRequest(each.ids, each.own[-1:]) for each in encoded]
    return pd.DataFrame(map(vars, rows)), _last_tokens(readings, name)


def steered_statements() -> pd.DataFrame:
    return pd.read_csv(TABLES / "example-steering.csv.gz")


@cache
def _model() -> CachedModel:
    return CachedModel(
        open_checkpoint(MODEL, device="cpu", dtype="float32"), DiskCache(), Progress()
    )


def _conversations(table: pd.DataFrame) -> list[EncodedJudging]:
    first, judging = table.iloc[0], SelfJudgementSettings().judge_prompt
    domain = Domain("", first["kind"], (), first["prompt_template"], first["answer_start"], 0)
    given = zip(table["question"], table["response"], strict=True)
    answered = (Answer(Question("", asked, ()), 0, response, None) for asked, response in given)
    return [conversation(_model().tokens, domain, answer, judging) for answer in answered]


def _last_tokens(readings: list[TokenRequest], title: str) -> dict[int, Floats]:
    read = _model().read(readings, LAYERS, f"Reading {title}")
    return {n: np.array(bags.last(bags.tokens)) for n in LAYERS for bags in [read.bags(n)]}
