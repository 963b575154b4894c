"""The self-judgement part of a run."""

from functools import partial

from probescope.pipelines.analyses.self_judgement.answer_tables import (
    answer_tables,
    require_results,
    why_empty,
)
from probescope.pipelines.analyses.self_judgement.answers import pilot_model
from probescope.pipelines.analyses.self_judgement.conflicts import conflict_tables
from probescope.pipelines.analyses.self_judgement.controls import control_tables
from probescope.pipelines.analyses.self_judgement.judgement_steering import (
    judgement_steering_tables,
)
from probescope.pipelines.core.context import Context, Stage, Tables
from probescope.pipelines.core.examples import Example


def stages(context: Context) -> list[Stage]:
    """Refuses bad input now, before any forward pass."""
    domains = list(context.domains.values())
    steps = [
        Stage(f"answers:{d.name}", f"Answers to {d.name}", partial(answer_tables, context, d))
        for d in domains
    ]
    if context.optional_backend is None:
        # The graded answers are published before the run fails, so that they can be looked at.
        failing = Stage("judgements", "Judgements", partial(_conflicts, context))
        return [*steps, failing] if not context.datasets and why_empty(context) else steps
    for domain in domains if context.optional_model else ():
        tokens = context.model.tokens
        longest = max(map(domain.user_turn, domain.questions), key=len)
        tokens.encode_prompt(tokens.prompt(Example.chat(longest)))
        if domain.pilot_model:
            pilot_model(context, domain.pilot_model)
    sources = [domain for domain in domains if domain.kind != "choice"]
    if sources:
        steps.append(Stage("conflicts", "Conflict experiments", partial(_conflicts, context)))
    if sources and context.study.self_judgement.controls:
        steps.append(Stage("controls", "Controls", partial(control_tables, context)))
    for domain in sources if context.study.steering.judgements and context.optional_model else ():
        compute = partial(judgement_steering_tables, context, domain)
        title = f"Steering judgements: {domain.name}"
        steps.append(Stage(f"judgement_steering:{domain.name}", title, compute))
    return steps


def _conflicts(context: Context) -> Tables:
    require_results(context)
    return conflict_tables(context)
