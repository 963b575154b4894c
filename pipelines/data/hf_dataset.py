"""A Hugging Face dataset: by its name on the hub, or a folder. None of its code is ever run."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from probescope.errors import ProbescopeError
from probescope.pipelines.core.settings import DataSource, suggestion
from probescope.pipelines.data.table import Table, check_size
from probescope.pipelines.data.table_files import SUFFIXES, from_arrow, name_classes, read_table


def read_dataset(source: DataSource, expected: Collection[str]) -> Table:
    """All its splits unless one is chosen, since a run makes splits of its own."""
    try:
        import datasets
    except ModuleNotFoundError as error:
        raise ProbescopeError(
            f"'{source.data}' is not a file, and reading it as a Hugging Face dataset needs "
            f"{error.name}. Check the path, or in the clone, run: pip install '.[datasets]'"
        ) from error
    path = Path(source.data).expanduser()
    saved = any((path / name).is_file() for name in ("state.json", "dataset_dict.json"))
    if (source.revision and path.is_dir()) or (source.config and saved):
        raise ProbescopeError(f"{path} is a folder with one version. Drop its config or revision.")
    try:
        if saved:
            stored = datasets.load_from_disk(str(path.resolve()))
            splits = stored if isinstance(stored, dict) else {str(stored.split or "train"): stored}
            return _joined(path, _arrow_parts(path, splits, source))
        return _joined(path, _built_parts(path, source, expected))
    except ProbescopeError:
        raise
    except Exception as error:  # The library and its HTTP client share no base class.
        cause = " ".join(str(error.__cause__ or error).split())[:300].rstrip(".")
        raise ProbescopeError(
            f"'{source.data}' is not a file, and cannot be read as a Hugging Face dataset: "
            f"{cause}. Check the name and --config, or give one of its files."
        ) from error


def _built_parts(
    path: Path, source: DataSource, expected: Collection[str]
) -> Iterator[tuple[str, Table]]:
    from datasets import load_dataset_builder
    from datasets.utils.file_utils import xgetsize

    name = str(path.resolve()) if path.is_dir() else source.data
    build = partial(load_dataset_builder, name, source.config, revision=source.revision)
    builder = build()
    features = builder.info.features
    files = builder.config.data_files or {}  # none when it comes from the cache, offline
    if path.is_dir():
        chosen = [Path(file) for own in _chosen(path, files, source).values() for file in own]
        if not source.split and not (path / "README.md").exists():
            _require_all(chosen)
        # Read as any other file, for its line numbers, and since the library makes "NA" missing.
        if all(file.suffix.casefold() in SUFFIXES for file in chosen):
            check_size(path, sum(file.stat().st_size for file in chosen))
            for file in chosen:
                table = read_table(file, expected, source.encoding)
                name_classes(table, features.to_dict() if features else {})
                yield str(file), table
            return
    size = 0
    for file in (file for own in files.values() for file in own):  # all splits get downloaded
        size += xgetsize(file)
        check_size(path, size)
    if builder.name == "csv":  # cells spelt None or NA stay text
        builder = build(keep_default_na=False, na_values=[""], encoding=source.encoding)
    builder.download_and_prepare()
    yield from _arrow_parts(path, builder.as_dataset(), source)


def _require_all(chosen: list[Path]) -> None:
    """With no card, the library goes by words such as "train" in the names, and drops the rest."""
    patterns = {(file.parent, f"[!.]*{file.suffix}") for file in chosen}
    if left := {file for folder, pattern in patterns for file in folder.glob(pattern)} - {*chosen}:
        raise ProbescopeError(
            f"{min(left)} belongs to no split by its name. Give one file, or choose a --split."
        )


def _arrow_parts(
    path: Path, splits: Mapping[str, Any], source: DataSource
) -> Iterator[tuple[str, Table]]:
    chosen = _chosen(path, splits, source)
    sizes = [(split.data.nbytes, len(split)) for split in chosen.values()]
    check_size(path, *map(sum, zip(*sizes, strict=True)))
    for name, split in chosen.items():
        rows = split.with_format("arrow")[:]
        schema = rows.schema.with_metadata(split.features.arrow_schema.metadata)
        yield f"{path} ({name})", from_arrow(path, schema, [rows])


def _chosen(path: Path, splits: Mapping[Any, Any], source: DataSource) -> dict[str, Any]:
    named = {str(name): split for name, split in splits.items()}
    if source.split is None:
        return named
    if source.split not in named:
        hint = suggestion(source.split, list(named))
        raise ProbescopeError(f"{path} has no split '{source.split}'. {hint}")
    return {source.split: named[source.split]}


def _joined(path: Path, parts: Iterator[tuple[str, Table]]) -> Table:
    rows, lines = [], []
    places: list[str] = []
    tables: list[Table] = []
    for place, table in parts:
        if table.rows and tables and set(table.columns) != set(tables[0].columns):
            raise ProbescopeError(
                f"{place} has other columns than {places[0]}. Give one file, or one --split."
            )
        tables += [table] * bool(table.rows)
        rows += table.rows
        lines += table.lines
        places += [place] * len(table.rows)
        check_size(path, rows=len(rows))
    if not tables:
        raise ProbescopeError(f"{path} has no rows of data. Choose another --split.")
    given = [record for table in tables for record in table.records()]
    return replace(
        tables[0], path=path, rows=rows, lines=lines, parts=places, header=(), given=given
    )
