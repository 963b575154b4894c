"""`probescope score`: a probe's scores, beside the user's rows."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from probescope import api
from probescope.cli import options
from probescope.cli.terminal import AsJson, messages, print_json, progress_bar
from probescope.wording import counted, printable


def score(
    probe: Annotated[
        Path, typer.Argument(metavar="PROBE", help="One of our probe files, or another tool's.")
    ],
    data: Annotated[
        str,
        typer.Argument(
            metavar="DATA",
            help="A file or dataset of statements, of questions and answers, or of transcripts.",
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="TABLE", help="The file to write: .csv, .jsonl or .parquet.")
    ],
    model: Annotated[
        str | None, typer.Option(help="By name or folder. Default: that on the probe's card.")
    ] = None,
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
    from probescope.pipelines.services.exchange.output import new_file, table_writer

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
        source = DataSource(data=data, **given)
        rows = scorer.score(source, span=span, columns=chosen, column=column, on_progress=listen)
        draft.write_bytes(write(rows))
    if as_json:
        print_json({"out": str(out), "rows": len(rows), "notes": rows.attrs["notes"]})
        return
    messages.print(printable(" ".join(rows.attrs["notes"])))
    print(f"Wrote {out}: {counted(len(rows), 'row')}.")
