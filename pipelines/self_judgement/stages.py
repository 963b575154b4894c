"""The self-judgement part of a run."""

from functools import partial

from probescope.pipelines.context import Context, Stage
from probescope.pipelines.self_judgement.answer_tables import answer_tables
from probescope.pipelines.self_judgement.answers import pilot_model
from probescope.pipelines.self_judgement.conflicts import conflict_tables
from probescope.pipelines.self_judgement.controls import control_tables
from probescope.pipelines.self_judgement.judgement_steering import judgement_steering_tables


def stages(context: Context) -> list[Stage]:
    """Refuses bad input now, before any forward pass."""
    domains = list(context.domains.values())
    steps = [
        Stage(f"answers:{d.name}", f"Answers to {d.name}", partial(answer_tables, context, d))
        for d in domains
    ]
    if context.optional_model is None:
        return steps
    for domain in domains:
        tokens = context.model.tokens
        tokens.encode(tokens.open_turn(max(map(domain.user_turn, domain.questions), key=len)))
        if domain.pilot_model:
            pilot_model(context, domain.pilot_model)
    sources = [domain for domain in domains if domain.kind != "choice"]
    if sources:
        steps.append(Stage("conflicts", "Conflict experiments", partial(conflict_tables, context)))
    if sources and context.study.self_judgement.controls:
        steps.append(Stage("controls", "Controls", partial(control_tables, context)))
    for domain in sources if context.study.steering.judgements else ():
        compute = partial(judgement_steering_tables, context, domain)
        title = f"Steering judgements: {domain.name}"
        steps.append(Stage(f"judgement_steering:{domain.name}", title, compute))
    return steps
