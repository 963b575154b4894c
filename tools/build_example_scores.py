"""Makes examples/scores.csv: a small model's judged answers, scored by two of its probes.

Run it as `python -m tools.build_example_scores`. It loads SmolLM2-360M-Instruct.
"""

from pathlib import Path

import pandas as pd

from probescope.db.reader import Run
from probescope.pipelines import EXAMPLE_SCORES
from probescope.pipelines.backends.cache import DiskCache
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.core.study import stored_study
from probescope.pipelines.services.audit.answers import read_answers, stored_domain
from probescope.pipelines.services.audit.probe import own_direction
from probescope.pipelines.services.run_model import live_model

EXAMPLES = Path(__file__).parents[1] / "examples"
PROBES = {"score": "sawmil_true", "mean_difference": "mean_difference"}


def main() -> None:
    run = Run(EXAMPLES / "smollm2" / "small-model.duckdb")
    model = CachedModel(live_model(run).checkpoint, DiskCache(), Progress())
    context, tables = Context(stored_study(run), {}, {}, model, Progress(), run), []
    for name in ("geography", "arithmetic"):
        domain, judgements = stored_domain(run, name)
        answers = [judgement.answer for judgement in judgements]
        table = pd.DataFrame(
            {
                "domain": name,
                "question": judgement.answer.question.text,
                "response": judgement.answer.response,
                "correct": int(bool(judgement.answer.correct)),
                "p_judge": judgement.p_judge,
                "log_probability": judgement.log_prob,
            }
            for judgement in judgements
        )
        for column, direction in PROBES.items():
            probe = own_direction(run, direction)
            read = read_answers(context, domain, answers, probe.layer, known=judgements)
            table[column] = probe.scores(read.bags, probe.answer_pooling)
        tables.append(table)
    for path in (EXAMPLES / "scores.csv", EXAMPLE_SCORES):
        pd.concat(tables).to_csv(path, index=False, float_format="%.5g")


if __name__ == "__main__":
    main()
