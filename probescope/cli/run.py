"""`probescope run`."""

from pathlib import Path
from typing import Annotated

import typer

from probescope.cli.options import Device, DeviceMap, Dtype, Revision, TrustOwnCode
from probescope.cli.reading import (
    AnswerKind,
    Columns,
    Config,
    DataRevision,
    Encoding,
    Labels,
    Split,
    reading_options,
)
from probescope.cli.running import Out, Ray, RayWorkers, Replace, run_with_progress
from probescope.cli.terminal import AsJson, print_json
from probescope.errors import ProbescopeError


def run(
    study_file: Annotated[
        Path | None, typer.Argument(metavar="[STUDY.toml]", help="Flags override its keys.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="A Hugging Face causal language model, by name or folder.")
    ] = None,
    statements: Annotated[
        list[str] | None,
        typer.Option(help="A named set, a file or a Hugging Face dataset. Repeatable."),
    ] = None,
    questions: Annotated[
        list[str] | None,
        typer.Option(help="A named set, a file or a Hugging Face dataset. Repeatable."),
    ] = None,
    answers: Annotated[
        list[str] | None,
        typer.Option(help="A log of answers made elsewhere, or a run's answer_log. Repeatable."),
    ] = None,
    columns: Columns = None,
    labels: Labels = None,
    encoding: Encoding = None,
    kind: AnswerKind = None,
    config: Config = None,
    split: Split = None,
    data_revision: DataRevision = None,
    layers: Annotated[
        str | None, typer.Option(help="Such as 8,16, counted from 0. Default: all.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(help="At most this many rows of each dataset.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The run's name. Default: the study's, model's or log's.")
    ] = None,
    out: Out = Path("results"),
    replace: Replace = False,
    revision: Revision = None,
    device: Device = None,
    device_map: DeviceMap = None,
    dtype: Dtype = None,
    trust_remote_code: TrustOwnCode = False,
    ray: Ray = None,
    workers: RayWorkers = None,
    pilot: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Only forecast the study, from N questions a domain."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run a study. Repeat the command to resume it."""
    from probescope.pipelines.data.data_options import with_options
    from probescope.pipelines.data.data_use import ROLES
    from probescope.pipelines.study import read_study

    flags = {
        "model": model,
        "revision": revision,
        "device": device,
        "device_map": device_map,
        "dtype": dtype,
        "statements": statements or None,
        "questions": questions or None,
        "answers": answers or None,
        "layers": None if layers is None else _parse_layers(layers),
        "limit": limit,
        "name": name,
    }
    study = read_study(study_file, {key: flag for key, flag in flags.items() if flag is not None})
    options = reading_options(
        columns,
        labels,
        encoding=encoding,
        kind=kind,
        config=config,
        split=split,
        revision=data_revision,
    )
    sources = with_options({use: getattr(study, use) for use in ROLES}, options)
    study = study.model_copy(update={str(use): listed for use, listed in sources.items()})
    if pilot is not None and (ray or workers):
        raise ProbescopeError("A pilot times this machine alone. Leave out --ray and --workers.")
    if pilot is not None:
        from probescope.cli.pilot import print_forecast

        print_forecast(study, pilot, as_json, trust_remote_code=trust_remote_code)
        return
    path = run_with_progress(
        study, out, replace, trust_remote_code=trust_remote_code, ray=ray, workers=workers
    )
    gaps = _gaps(path)
    if as_json:
        print_json({"run": study.name, "path": str(path), "not_estimable": gaps})
    else:
        for gap in gaps:
            print(f"Not estimable: {gap}")
        print(f"{path} is complete. See it with: probescope serve {out}")


def _gaps(path: Path) -> list[str]:
    """What a finished run lacks among its main results, and why."""
    from probescope.db import queries
    from probescope.db.reader import Run

    finished = Run(path)
    empty = queries.notes_of_empty_domains(finished)
    gaps = [f"anything in {row['source']}. {row['note']}" for row in empty]
    for row in queries.not_estimable(finished):
        first, *others = row["subjects"]
        rule = f", {row['rule']} rule" if row["rule"] else ""
        where = first + (f" and {len(others)} more" if others else "")
        gaps.append(f"{row['probe'] or row['part']}{rule} ({where}). {row['reason']}")
    return gaps


def _parse_layers(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise ProbescopeError(f"--layers takes numbers such as 8,16, not '{text}'.") from None
