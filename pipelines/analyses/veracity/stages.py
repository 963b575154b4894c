"""The veracity part of a run."""

from functools import partial

from probescope.pipelines.analyses.veracity.corpus import corpus
from probescope.pipelines.analyses.veracity.evaluation import evaluate
from probescope.pipelines.analyses.veracity.rivals import check_rivals
from probescope.pipelines.analyses.veracity.transfer import transfer
from probescope.pipelines.analyses.veracity.zero_shot import planned, zero_shot
from probescope.pipelines.core.context import Context, Stage


def stages(context: Context) -> list[Stage]:
    """Refuses bad input now, before any forward pass."""
    corpora = [corpus(context, name) for name in context.datasets]
    for data in corpora:
        check_rivals(context, data)
    steps = [
        Stage(f"veracity:{data.name}", f"Probes on {data.name}", partial(evaluate, context, data))
        for data in corpora
    ]
    if len(corpora) > 1 and context.study.veracity.probes:
        title = "Transfer between datasets"
        steps.append(Stage("transfer", title, partial(transfer, context, corpora)))
    if plan := planned(context):
        steps.append(Stage("zero_shot", "Zero-shot prompting", partial(zero_shot, context, plan)))
    return steps
