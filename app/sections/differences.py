"""Everything that differs between runs: their settings, their data, and how they were computed."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import pandas as pd

from probescope.app.sections.section import Notice, Section, TextTable
from probescope.db import queries
from probescope.db.reader import Run
from probescope.pipelines.core.study import DATA_KEYS, stored_study
from probescope.wording import counted

_EVERY_RESULT = "every result"
_NO_RESULT = "no result"
# `run_info` has what these came to, or else they only say where things are.
_NOT_SETTINGS = {"name", "model", "revision", "device", "device_map", "dtype", "activations"}
_LONGEST = 40


class Difference(NamedTuple):
    what: str
    how: str
    bears_on: object  # a section of the study, or one of DATA_KEYS with a set's name


class _Hidden(NamedTuple):
    """A value that is compared, but not shown."""

    value: object


def differences(runs: Sequence[Run]) -> list[Difference]:
    """A fact of a dataset or domain is compared among the runs that have that set."""
    facts: dict[tuple[str, object], dict[str, object]] = {}
    for run in runs:
        for key, value in _facts(run, run.version).items():
            facts.setdefault(key, {})[run.name] = value
    found = [
        Difference(what, _how(values), bears_on)
        for (what, bears_on), values in facts.items()
        if len(set(values.values())) > 1
    ]
    return [*found, *_regraded(tuple((run, run.version) for run in runs))]


def every_difference(runs: Sequence[Run]) -> Section:
    """As a table."""
    lines = [{"What differs": each.what, "How": each.how} for each in differences(runs)]
    if not lines:
        return Section(caption="These runs have the same model, data, settings and arithmetic.")
    return Section(table=TextTable(lines, lines))


def warning(runs: Sequence[Run], bearing_on: Collection[object]) -> list[Notice]:
    """Of the differences that can move one chart."""
    said = [
        f"{each.what} ({each.how})"
        for each in differences(runs)
        if each.bears_on == _EVERY_RESULT or each.bears_on in bearing_on
    ]
    return [Notice(f"These runs differ in: {'; '.join(said)}.", "warning")] if said else []


@lru_cache(64)
def _facts(run: Run, _version: object) -> dict[tuple[str, object], object]:
    info, study = run.info, stored_study(run)
    stages = run.records("stages", ["format_version"])
    formats = " and ".join(sorted({str(row["format_version"]) for row in stages} - {"None"}))
    libraries = dict(info.libraries)
    release = libraries.pop("probescope", "unknown")
    facts: dict[tuple[str, object], object] = {
        ("model", _NO_RESULT): info.model_name,
        ("weights", _NO_RESULT): _Hidden(info.model_revision),
        ("release", _EVERY_RESULT): f"{release}, run format {formats or 'unknown'}",
        ("precision", _EVERY_RESULT): info.dtype,
        ("arithmetic", _EVERY_RESULT): info.arithmetic or info.dtype,
        ("device", _NO_RESULT): info.device,
        **{(f"version of {name}", _NO_RESULT): version for name, version in libraries.items()},
    }
    for name, value in _flat(study.model_dump(exclude=_NOT_SETTINGS | set(DATA_KEYS))):
        section, dotted, _ = name.partition(".")
        facts[f"setting {name}", section if dotted else _EVERY_RESULT] = value
    for key in DATA_KEYS:
        sources = getattr(study, key)
        facts[f"sets of {key}", _NO_RESULT] = ", ".join(sorted(s.set_name for s in sources)) or None
        for source in sources:
            # A log of answers can hold several domains, under names of their own.
            bears_on = "self_judgement" if key == "answers" else (key, source.set_name)
            for name, value in source.model_dump(exclude={"data", "name"}).items():
                facts[f"setting {name} of {source.set_name}", bears_on] = _spelt(value)
    for row in queries.data_digests(run):
        what = f"{row['part']} of {row['name']}"
        bears_on = _NO_RESULT if row["part"] == "answers" else (row["key"], row["name"])
        facts[what, bears_on] = _Hidden(row["digest"])
    return facts


@lru_cache(16)
def _regraded(runs: tuple[tuple[Run, object], ...]) -> list[Difference]:
    """Models give different answers, so only those that two runs share can be compared."""
    if len(runs) < 2:
        return []
    grades = pd.concat(queries.grades(run).assign(run=run.name) for run, _ in runs)
    answers = grades.groupby(["domain", "answer"])["grade"]
    found = []
    for domain, rows in grades[answers.transform("min") < answers.transform("max")].groupby(
        "domain"
    ):
        names = " and ".join(dict.fromkeys(rows["run"]))
        how = f"{counted(rows['answer'].nunique(), 'answer')} graded differently in {names}"
        found.append(Difference(f"grades of {domain}", how, ("questions", domain)))
    return found


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", _spelt(value)


def _spelt(value: object) -> str:
    if isinstance(value, dict):
        value = tuple(f"{name} = {_spelt(part)}" for name, part in sorted(value.items()))
    if isinstance(value, tuple):
        return ", ".join(map(_spelt, value)) or "none"
    return "not set" if value is None else str(value)


def _how(values: Mapping[str, object]) -> str:
    groups: dict[object, list[str]] = {}
    for name, value in values.items():
        groups.setdefault(value, []).append(name)
    if any(isinstance(value, _Hidden) or len(str(value)) > _LONGEST for value in groups):
        return " against ".join(", ".join(names) for names in groups.values())
    return " against ".join(f"{v or 'none'} in {', '.join(names)}" for v, names in groups.items())
