"""`probescope score`: a probe's scores, beside the user's rows."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from probescope import api
from probescope.cli import options
from probescope.cli.terminal import AsJson, messages, print_json, progress_bar
from probescope.errors import ProbescopeError
from probescope.wording import counted, printable


def score(
    probe: Annotated[
        Path, typer.Argument(metavar="PROBE", help="One of our probe files, or another tool's.")
    ],
    data: Annotated[
        str,
        typer.Argument(
            metavar="DATA",
            help="A file or dataset of statements, answers or transcripts, or activations alone.",
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="TABLE", help="The file to write: .csv, .jsonl or .parquet.")
    ],
    model: Annotated[
        str | None, typer.Option(help="By name or folder. Default: that on the probe's card.")
    ] = None,
    activations: Annotated[
        Path | None,
        typer.Option(
            metavar="ARRAYS",
            help="In place of a model: an npy, npz, safetensors or pt file with the data's rows.",
        ),
    ] = None,
    array_layers: options.ArrayLayers = None,
    layer: Annotated[
        int | None,
        typer.Option(min=0, help="The block whose output it reads. Default: the file's own."),
    ] = None,
    pool: Annotated[
        Literal["last", "mean", "max"] | None,
        typer.Option(help="How tokens' scores become one. Default: the file's own, or last."),
    ] = None,
    higher: Annotated[
        Literal["true", "false"],
        typer.Option(help="What the probe's higher output means. With false, its sign is turned."),
    ] = "true",
    column: Annotated[str, typer.Option(help="The name of the new column.")] = "score",
    tensor: options.Tensor = None,
    numbering: options.Numbering = None,
    any_model: options.AnyModel = False,
    span: options.Span = None,
    columns: options.Columns = None,
    encoding: options.Encoding = None,
    config: options.Config = None,
    split: options.Split = None,
    data_revision: options.DataRevision = None,
    revision: options.Revision = None,
    device: options.Device = None,
    device_map: options.DeviceMap = None,
    dtype: options.Dtype = None,
    trust_remote_code: options.TrustOwnCode = False,
    replace: options.Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Write the data's rows with a probe's score of each. They need no labels."""
    from probescope.pipelines.core.settings import DataSource
    from probescope.pipelines.services.exchange.given_arrays import is_arrays
    from probescope.pipelines.services.exchange.output import new_file, table_writer

    if model and activations:
        raise ProbescopeError("Give --model or --activations, and not both.")
    write = table_writer(out)
    given = options.reading_options(columns, None, encoding, None, config, split, data_revision)
    chosen = given.pop("columns", None)
    with new_file(out, replace=replace) as draft, progress_bar() as listen:
        scorer = api.load_probe(
            probe,
            model,
            layer=layer,
            pool=pool,
            higher=higher,
            tensor=tensor,
            numbering=numbering,
            any_model=any_model,
            revision=revision,
            device=device or "auto",
            dtype=dtype,
            device_map=device_map,
            trust_remote_code=trust_remote_code,
        )
        rows = scorer.score(
            data if is_arrays(data) and not activations else DataSource(data=data, **given),
            span=span,
            columns=chosen,
            column=column,
            activations=activations,
            array_layers=options.array_layers(array_layers),
            on_progress=listen,
        )
        draft.write_bytes(write(rows))
    if as_json:
        print_json({"out": str(out), "rows": len(rows), "notes": rows.attrs["notes"]})
        return
    messages.print(printable(" ".join(rows.attrs["notes"])))
    print(f"Wrote {out}: {counted(len(rows), 'row')}.")
