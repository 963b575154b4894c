"""`probescope audit`: what does this probe read?"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from probescope.cli.options import Rule, RunPath, Source, TrustedModel
from probescope.cli.terminal import AsJson, print_json, progress_bar


def audit(
    probe: Annotated[
        str,
        typer.Argument(
            metavar="PROBE",
            help="A safetensors, npy, npz or GGUF file, or a probe or direction of the run, such "
            "as sawmil_true, mean_difference or W_meta.",
        ),
    ],
    run_path: RunPath,
    layer: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="The block whose output it reads, counted from 0. Default: the file's own, or "
            "the one that the run chose.",
        ),
    ] = None,
    tensor: Annotated[
        str | None, typer.Option(help="Which of a file's vectors, or of a probe file's heads.")
    ] = None,
    numbering: Annotated[
        Literal["output", "input"] | None,
        typer.Option(
            help="Whether a bare number N in the file is the output of block N, or its input, as "
            "in hidden_states[N] and llama.cpp's cvector-generator. Default: output."
        ),
    ] = None,
    any_model: Annotated[
        bool, typer.Option("--any-model", help="Go on although the file names another model.")
    ] = False,
    source: Source = None,
    rule: Rule = None,
    fitted_on: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A table of the statements or questions that it was fitted on, to leave them out.",
        ),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="What the audit is stored as. Default: probe and layer.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Overwrite another probe's audit of that name.")
    ] = False,
    steer: Annotated[
        bool | None,
        typer.Option(
            "--steer/--no-steer", help="Steer along it: the slow part. Default: the study's, or on."
        ),
    ] = None,
    judgements: Annotated[
        int | None,
        typer.Option(
            min=0, help="Also steer the answers to this many questions a domain, and read Yes/No."
        ),
    ] = None,
    ask: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="Statements a dataset whose log-probability and P(Yes) serve as baselines. "
            "Default: the study's, or 200.",
        ),
    ] = None,
    trust_remote_code: TrustedModel = None,
    as_json: AsJson = False,
) -> None:
    """Say whether a probe reads correctness, the model's own opinion or a surface cue."""
    from probescope.pipelines.analyses.audit.command import audit_probe
    from probescope.pipelines.analyses.audit.wording import caveats, headline, sections

    with progress_bar() as listen:
        result = audit_probe(
            probe,
            run_path,
            layer=layer,
            name=name,
            source=source,
            rule=rule,
            tensor=tensor,
            numbering=numbering,
            any_model=any_model,
            fitted_on=fitted_on or (),
            steer=steer,
            judgements=judgements,
            ask=ask,
            replace=replace,
            trust_remote_code=trust_remote_code,
            on_progress=listen,
        )
    if not as_json:
        print(result)
        return
    print_json(
        {key: value for key, value in result.about.items() if key != "settings"}
        | {
            "stored": result.stored,
            "not_stored": result.not_stored,
            "headline": headline(result),
            "verdicts": result.domains,
            "answers": {section.part: section.sentences for section in sections(result)},
            "caveats": caveats(result),
            "estimates": result.rows,
        }
    )
