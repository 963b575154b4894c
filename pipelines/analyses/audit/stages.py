"""The audit part of a run."""

from functools import partial

import pandas as pd

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.audit.audited import own_direction
from probescope.pipelines.analyses.audit.examination import examine
from probescope.pipelines.analyses.audit.scored import Inquiry
from probescope.pipelines.core.context import Context, Stage, Tables


def stages(context: Context) -> list[Stage]:
    study = context.study
    names = study.audit.directions
    if names is None:
        fits_sawmil = study.statements and "sawmil" in study.veracity.probes
        names = ("sawmil_true",) if fits_sawmil and (study.questions or study.answers) else ()
    return [
        Stage(f"audit:{name}", f"Audit of {name}", partial(_audit, context, name))
        for name in names
        if context.optional_model
    ]


def _audit(context: Context, name: str) -> Tables:
    run = context.published
    try:
        if not run.records("directions", ["layer"], direction=name):
            raise NotEstimableError(
                "The run holds no such direction. Add its probe or its questions to the study, "
                "or see why it was not estimable."
            )
        audited = own_direction(run, name, source=None, rule=None, layer=None)
        if run.records("audits", ["audit"], audit=audited.default_name):
            return {}  # made with `probescope audit` while the run stood unfinished
        inquiry = Inquiry(run, context.model, audited, context.study.audit)
        return examine(inquiry, audited.default_name).tables()
    except NotEstimableError as error:
        return {"notes": pd.DataFrame([{"source": name, "note": f"Not audited. {error}"}])}
