"""`probescope audit`: what does this probe or score read?"""

import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from probescope.cli import options
from probescope.cli.options import Rule, Source, TrustedModel
from probescope.cli.terminal import AsJson, messages, print_json, progress_bar
from probescope.errors import ProbescopeError
from probescope.wording import printable

if TYPE_CHECKING:
    from probescope.pipelines.services.audit.storing import Audit

_VERDICT = re.compile(
    r"(correctness|self-judgement)(, reversed)?|no effect|none found|too few rows"
    r"|(both|(mostly )?(confidence|surface cue))(, (correctness |self-judgement )?reversed)?"
)


def _verdict(given: str | None) -> str | None:
    if given is not None and not _VERDICT.fullmatch(given := given.strip().lower()):
        raise typer.BadParameter(
            "Give a verdict as it is printed: correctness, self-judgement, both, confidence, "
            "mostly confidence, surface cue, mostly surface cue, no effect, none found or too few "
            "rows, with any ending such as ', reversed'."
        )
    return given


def audit(
    probe: Annotated[
        str | None,
        typer.Argument(
            metavar="[PROBE]",
            help="A safetensors, npy, npz, pt or GGUF file, or a probe or direction of the run, "
            "such as sawmil_true, mean_difference or W_meta.",
        ),
    ] = None,
    run_path: Annotated[
        Path | None,
        typer.Argument(metavar="[RUN]", help="A run file, or a folder that holds one run."),
    ] = None,
    scores: Annotated[
        str | None,
        typer.Option(
            metavar="TABLE",
            help="In place of a probe: a table with score, correct, question and response, and "
            "where known p_judge, log_probability and domain.",
        ),
    ] = None,
    score: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="The table's score. Repeat it to compare several."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="In place of a run: the probe's model, by name or folder.")
    ] = None,
    answers: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Answers or transcripts. Default: given answers."),
    ] = None,
    questions: Annotated[
        str | None,
        typer.Option(help="A file or named set to make given answers of. Default: geography."),
    ] = None,
    given: Annotated[
        bool,
        typer.Option(
            "--given", help="Use given answers: each question with its reference and another's."
        ),
    ] = False,
    limit: Annotated[
        int | None, typer.Option(min=1, help="With --model: at most this many questions a domain.")
    ] = None,
    cue: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A column of the table or the answers to hold fixed."),
    ] = None,
    higher: Annotated[
        Literal["true", "false"], typer.Option(help="What a higher score means.")
    ] = "true",
    pool: Annotated[
        Literal["last", "mean", "max"] | None,
        typer.Option(help="How tokens' scores become one. Default: an answer's last token."),
    ] = None,
    span: Annotated[
        str | None,
        typer.Option(
            metavar="reply|replies|COLUMN",
            help="What is read of a transcript. Default: the probe's span, or else the run's.",
        ),
    ] = None,
    expect: Annotated[
        str | None,
        typer.Option(
            metavar="VERDICT",
            callback=_verdict,
            help="Exit with status 1 unless every verdict is this, as printed: correctness, "
            "'mostly confidence', 'both, reversed' and so on.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="With --scores or --model: store a run file there."),
    ] = None,
    layer: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="The block whose output it reads, counted from 0. Default: the file's own, or "
            "the one that the run chose.",
        ),
    ] = None,
    tensor: options.Tensor = None,
    numbering: options.Numbering = None,
    any_model: options.AnyModel = False,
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
        bool, typer.Option("--replace", help="Overwrite a different audit of that name.")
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
    columns: options.Columns = None,
    labels: options.Labels = None,
    encoding: options.Encoding = None,
    kind: options.AnswerKind = None,
    revision: options.Revision = None,
    device: options.Device = None,
    device_map: options.DeviceMap = None,
    dtype: options.Dtype = None,
    trust_remote_code: TrustedModel = None,
    as_json: AsJson = False,
) -> None:
    """Say whether a score reads correctness, the model's judgement or confidence, or a cue."""
    reading = options.reading_options(columns, labels, encoding, kind, None, None, None)
    study = _given(model=model, answers=answers, questions=questions, limit=limit)
    study |= _given(revision=revision, device=device, device_map=device_map, dtype=dtype)
    of_probe = _given(layer=layer, tensor=tensor, numbering=numbering, source=source, rule=rule)
    of_probe |= _given(fitted_on=fitted_on, pool=pool, steer=steer, judgements=judgements, ask=ask)
    of_probe |= _given(any_model=any_model or None, given=given or None)
    of_probe |= _given(trust_remote_code=trust_remote_code, span=span)
    common = _given(cues=cue, higher=higher == "true", out=out, name=name)
    if (scores is None) == (probe is None):
        raise ProbescopeError(
            "Give one thing to audit: --scores TABLE, or PROBE RUN, or PROBE --model MODEL."
        )
    if scores is not None:
        from probescope.pipelines.services.audit.score_files import audit_scores

        for key in [*study, *of_probe, *_given(kind=kind)]:
            raise ProbescopeError(f"--{key.replace('_', '-')} is for a probe. Leave it out.")
        result = audit_scores(scores, scores=score or (), overwrite=replace, **common, **reading)
    elif score:
        raise ProbescopeError("--score names a column of --scores TABLE. Leave it out.")
    else:
        from probescope.pipelines.services.audit.commands import audit_probe

        with progress_bar() as listen:
            more = {"study": study, "reading": reading, **common, **of_probe}
            result = audit_probe(probe, run_path, replace=replace, on_progress=listen, **more)
    if as_json:
        print_json(_as_json(result))
    else:
        print(result)
    if out is not None and result.stored:
        messages.print(printable(f"Stored in {result.path}. See it with: probescope serve {out}"))
    if expect:
        _require(result, expect)


def _require(result: "Audit", expected: str) -> None:
    from probescope.pipelines.analyses.audit.wording import meets, verdict_name

    others = [found for found in result.domains if not meets(result, found, expected)]
    if others or not result.domains:
        names = dict.fromkeys(f"'{verdict_name(result, found).lower()}'" for found in others)
        messages.print(f"Expected '{expected}', and found {' and '.join(names) or 'no verdict'}.")
        raise typer.Exit(1)


def _given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _as_json(result: "Audit") -> dict[str, Any]:
    from probescope.pipelines.analyses.audit.wording import caveats, headline

    return {key: value for key, value in asdict(result.setup).items() if key != "settings"} | {
        "stored": result.stored,
        "not_stored": result.not_stored,
        "headline": headline(result),
        "verdicts": result.verdicts,
        "untested": result.untested,
        "domains": result.domains,
        "caveats": caveats(result),
        "estimates": result.estimates.to_dict("records"),
    }
