"""`probescope run` and `probescope demo`: commands that run a study."""

from functools import partial
from importlib.resources import as_file, files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from probescope.cli import options
from probescope.cli.terminal import AsJson, messages, print_json, progress_bar
from probescope.errors import ProbescopeError
from probescope.pipelines.backends.workers import LOCAL, Cluster
from probescope.stopping import if_cut_short

if TYPE_CHECKING:
    from probescope.pipelines.core.study import Study

_NAMED = ("auto", LOCAL)  # the addresses that are not HOST:PORT
Replace = Annotated[bool, typer.Option("--replace", help="Overwrite a run of the same name.")]
Ray = Annotated[
    str | None,
    typer.Option(
        metavar="[ADDRESS]",
        help="Spread the work over the Ray cluster at ADDRESS; with none, over this machine.",
    ),
]
RayWorkers = Annotated[
    int | None,
    typer.Option(
        min=1, metavar="N", help="With --ray. Default: one for each GPU, else for each machine."
    ),
]


def _folder(out: Path) -> Path:
    if out.suffix.casefold() == ".duckdb" and not out.is_dir():
        raise ProbescopeError(
            f"--out is the results folder, and not the run file. Give --out {out.parent}, and "
            "name the run with --name."
        )
    return out


Out = Annotated[Path, typer.Option(help="The results folder.", metavar="DIR", callback=_folder)]


def run(
    study_file: Annotated[
        Path | None, typer.Argument(metavar="[STUDY.toml]", help="Flags override its keys.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="A Hugging Face causal language model, by name or folder.")
    ] = None,
    statements: Annotated[
        list[str] | None,
        typer.Option(
            help="Statements or transcripts: a set's name, a file or a dataset. Repeatable."
        ),
    ] = None,
    questions: Annotated[
        list[str] | None,
        typer.Option(help="A named set, a file or a Hugging Face dataset. Repeatable."),
    ] = None,
    answers: Annotated[
        list[str] | None,
        typer.Option(help="A log of answers made elsewhere, or a run's answer_log. Repeatable."),
    ] = None,
    activations: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ARRAYS",
            help="In place of a model: an npy, npz, safetensors or pt file with a table's rows. "
            "One for each table.",
        ),
    ] = None,
    array_layers: options.ArrayLayers = None,
    depth: Annotated[
        int | None, typer.Option(help="The number of blocks in the model that made them.")
    ] = None,
    tensor: Annotated[
        str | None, typer.Option(help="Which arrays of their files: a name, or part of some.")
    ] = None,
    columns: options.Columns = None,
    labels: options.Labels = None,
    span: options.Span = None,
    encoding: options.Encoding = None,
    kind: options.AnswerKind = None,
    config: options.Config = None,
    split: options.Split = None,
    data_revision: options.DataRevision = None,
    layers: Annotated[
        str | None, typer.Option(help="Such as 8,16, counted from 0. Default: all.")
    ] = None,
    probes: Annotated[
        list[str] | None,
        typer.Option(help="The probes and baselines to fit, such as mean_logistic,attention."),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(help="Rivals to erase: judgement, log_probability, length, or your columns."),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(help="At most this many rows of each dataset.")
    ] = None,
    fill: Annotated[
        int | None,
        typer.Option(metavar="N", help="Stop asking a domain when each cell has N rows."),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The run's name. Default: the study's, model's or log's.")
    ] = None,
    out: Out = Path("results"),
    replace: Replace = False,
    revision: options.Revision = None,
    device: options.Device = None,
    device_map: options.DeviceMap = None,
    dtype: options.Dtype = None,
    trust_remote_code: options.TrustOwnCode = False,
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
    from probescope.pipelines.data.column_roles import ROLES
    from probescope.pipelines.data.loading import with_options
    from probescope.pipelines.study import read_study

    flags: dict[str, Any] = {
        "model": model,
        "revision": revision,
        "device": device,
        "device_map": device_map,
        "dtype": dtype,
        "statements": statements or None,
        "questions": questions or None,
        "answers": answers or None,
        "layers": None if layers is None else options.layer_numbers(layers),
        "activations": activations or None,
        "array_layers": options.array_layers(array_layers),
        "depth": depth,
        "tensor": tensor,
        "limit": limit,
        "self_judgement": None if fill is None else {"fill": fill},
        "name": name,
    }
    for key, lists in (("probes", probes), ("ignore", ignore)):
        if lists:
            names = [each.strip() for listed in lists for each in listed.split(",") if each.strip()]
            flags["veracity"] = flags.get("veracity", {}) | {key: names}
    if probes and not study_file and "sawmil" not in flags["veracity"]["probes"]:
        flags["steering"] = {"directions": []}  # By default it is sAwMIL that is steered.
    study = read_study(study_file, {key: flag for key, flag in flags.items() if flag is not None})
    given = options.reading_options(
        columns, labels, encoding, kind, config, split, data_revision, span
    )
    sources = with_options({use: getattr(study, use) for use in ROLES}, given)
    study = study.model_copy(update={str(use): listed for use, listed in sources.items()})
    if pilot is not None and (ray or workers):
        raise ProbescopeError("A pilot times this machine alone. Leave out --ray and --workers.")
    if pilot is not None:
        _print_forecast(study, pilot, as_json, trust_remote_code=trust_remote_code)
        return
    if workers and ray is None:
        raise ProbescopeError("--workers counts Ray workers. Add --ray, or leave it out.")
    cluster = None if ray is None else Cluster(ray, workers)
    path = _run_with_progress(study, out, replace, cluster, trust_remote_code=trust_remote_code)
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


def demo(
    out: Out = Path("results"),
    serve: Annotated[bool, typer.Option(help="Serve the dashboard from the start.")] = True,
    port: options.Port = 8501,
    replace: Replace = False,
) -> None:
    """Run a small study of SmolLM2-360M-Instruct, and watch the dashboard fill in."""
    from probescope.app.launcher import dashboard
    from probescope.pipelines.study import read_study

    with as_file(files("probescope.pipelines") / "demo.toml") as study_file:
        study = read_study(study_file, {})
    if not serve:
        path = _run_with_progress(study, out, replace)
        print(f"{path} is complete. See it with: probescope serve {out}")
        return
    with dashboard(out, port=port, example=True) as server:
        print(
            f"The dashboard is at {server.url}. It shows the example run now, "
            "and this one as its stages finish.",
            flush=True,
        )
        path = _run_with_progress(study, out, replace)
        print(f"{path} is complete. Still serving {server.url}; Ctrl-C stops.", flush=True)
        server.wait()


class OptionalRayAddress(TyperCommand):
    """Typer has no options whose value may be left out."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        completed = [
            f"--ray={LOCAL}"
            if word == "--ray" and ":" not in after and after not in _NAMED
            else word
            for word, after in zip(args, [*args[1:], ""], strict=False)
        ]
        return super().parse_args(ctx, completed)


def _run_with_progress(
    study: "Study",
    out: Path,
    replace: bool,
    cluster: Cluster | None = None,
    *,
    trust_remote_code: bool = False,
) -> Path:
    from probescope.pipelines.run import run_study

    if cluster:
        messages.print("Starting Ray workers, which can take a minute.")
    say_stopped = partial(
        messages.print, "Stopped. Published stages are kept; repeat the command to resume."
    )
    try:
        with if_cut_short(say_stopped), progress_bar() as listen:
            return run_study(
                study,
                out,
                replace=replace,
                trust_remote_code=trust_remote_code,
                cluster=cluster,
                on_resumed=messages.print,
                on_progress=listen,
                on_published=lambda title, seconds: messages.print(
                    f"Published after {seconds:4.0f} s: {title}"
                ),
            )
    except KeyboardInterrupt:
        say_stopped()
        raise


def _print_forecast(
    study: "Study", questions: int, as_json: bool, *, trust_remote_code: bool
) -> None:
    from probescope.pipelines.analyses.self_judgement.samples import MIN_ROWS
    from probescope.pipelines.core.progress import Progress
    from probescope.pipelines.services.pilot import forecast
    from probescope.pipelines.study import prepare

    with progress_bar() as listen:
        context = prepare(
            study, Path(study.name), Progress(listen), trust_remote_code=trust_remote_code
        )
        forecasts = forecast(context, questions)
    if as_json:
        print_json(forecasts)
        return
    for each in forecasts:
        cost = _cost(each.seconds, each.cache_bytes)
        print(f"{each.data}: {each.size:,} in all, forecast from {each.piloted:,}. {cost}")
        for cell in each.conflicts:
            warning = f"; under the {MIN_ROWS} that an estimate needs" * (cell.rows < MIN_ROWS)
            print(
                f"  {cell.rule} rule, {cell.quadrant}: {cell.rows:,} rows "
                f"({cell.low:,} to {cell.high:,}){warning}"
            )
    total = _cost(sum(f.seconds for f in forecasts), sum(f.cache_bytes for f in forecasts))
    print(f"The whole study: {total}")
    print("That leaves out the bootstraps, and the fitting, zero-shot and steering of statements.")


def _cost(seconds: float, cache_bytes: int) -> str:
    return f"{seconds / 60:,.1f} minutes of model work, {cache_bytes / 1e6:,.0f} MB of cache."
