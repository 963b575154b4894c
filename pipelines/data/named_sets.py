"""The data that have names: built in, or published and pinned to a commit and a SHA-256."""

import csv
import functools
import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import combinations, product
from pathlib import Path
from typing import Any

import pooch

from probescope.errors import ProbescopeError
from probescope.files import cache_folder
from probescope.pipelines.core.examples import LETTERS, Kind, Question
from probescope.pipelines.data.cells import cell_text
from probescope.pipelines.data.column_roles import Use
from probescope.pipelines.data.question_table import in_context
from probescope.pipelines.data.questions import merged, shuffled, shuffled_choice

_ORIGIN = "https://raw.githubusercontent.com"

TABLES = Path(__file__).parent / "tables"
_BUILT_IN = ("cities", "words")
_TRILEMMA = {
    "trilemma-cities": ("city_locations",),
    "trilemma-medical": ("med_indications",),
    "trilemma-words": ("word_instances", "word_synonyms", "word_types"),
}

_INCOMPLETE = (
    "This set's references miss many right answers, which then pass for wrong ones that the model "
    "endorses. Correct the grades in its answer log before you rely on its conflicts."
)

_MMLU_CATEGORIES = {
    "humanities": "logic|history|law|jurisprudence|moral|philosophy|religions",
    "social sciences": "econom|geography|politics|psychology|sexuality|relations|studies|sociology"
    "|policy",
    "STEM": "algebra|astronomy|biology|chemistry|computer|mathematics|physics|engineering"
    "|statistics|machine",
}


@functools.cache
def _registry() -> dict[str, dict[str, str]]:
    with (TABLES / "published.tsv").open(encoding="utf-8") as file:
        return {entry["file"]: entry for entry in csv.DictReader(file, delimiter="\t")}


def published_files(folder: str) -> list[str]:
    """The relative paths that `fetch` knows under a folder, such as "mmlu/test"."""
    return sorted(name for name in _registry() if name.startswith(f"{folder.rstrip('/')}/"))


def fetch(relative_path: str) -> Path:
    """A checked copy of the file: from PROBESCOPE_DATA if it is there, else downloaded once."""
    entry = _registry()[relative_path]
    url = f"{_ORIGIN}/{entry['repo']}/{entry['commit']}/{entry['path']}"
    folder = os.environ.get("PROBESCOPE_DATA")
    if folder and (local := Path(folder).expanduser() / relative_path).is_file():
        if pooch.file_hash(str(local)) != entry["sha256"]:
            raise ProbescopeError(
                f"{local} differs from the published file (SHA-256). Replace it with {url}"
            )
        return local
    target = cache_folder() / "published" / relative_path
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        pooch.retrieve(url, f"sha256:{entry['sha256']}", fname=target.name, path=target.parent)
    except OSError as error:
        raise ProbescopeError(
            f"Could not download {url} to {target.parent} ({type(error).__name__}). Check the "
            f"connection, or set PROBESCOPE_DATA to a folder that holds it as {relative_path}."
        ) from error
    except ValueError as error:
        raise ProbescopeError(
            f"The download of {url} differs from the published file (SHA-256). Try again, or set "
            f"PROBESCOPE_DATA to a folder that holds it as {relative_path}."
        ) from error
    return target


def _published_logs() -> dict[str, str]:
    return {Path(name).stem: name for name in published_files("judged_answers")}


def named_sets() -> dict[str, Use]:
    """What each name holds."""
    return {
        **dict.fromkeys((*_BUILT_IN, *_TRILEMMA), "statements"),
        **dict.fromkeys(QUESTION_SETS, "questions"),
        **dict.fromkeys(_published_logs(), "answers"),
    }


def named_files(name: str) -> list[Path]:
    """Those of a set of statements or of answers, downloaded if need be."""
    if name in _BUILT_IN:
        return [TABLES / f"{name}.csv"]
    if parts := _TRILEMMA.get(name):
        return [fetch(f"trilemma/{part}{end}.csv") for part in parts for end in ("", "_synthetic")]
    return [fetch(_published_logs()[name])]


def is_named(data: str) -> bool:
    return data in named_sets()


@dataclass(frozen=True)
class QuestionSet:
    kind: Kind
    load: Callable[[int], list[Question]]  # from a seed, in a seeded order
    defaults: dict[str, Any] = field(default_factory=dict)  # for the keys of a study's entry
    notes: tuple[str, ...] = ()


def _begun(prompt: str, answer_start: str, max_new_tokens: int) -> dict[str, Any]:
    """With its answer begun for it, the model needs few tokens, which suits a CPU."""
    return {"prompt": prompt, "answer_start": answer_start, "max_new_tokens": max_new_tokens}


def _geography(seed: int) -> list[Question]:
    rows = _csv(TABLES / "geography.csv")[1:]
    return merged(((f"In which country is the city of {city}?", name) for city, name in rows), seed)


def _arithmetic(seed: int) -> list[Question]:
    """Sums, differences and products take turns."""
    pairs = list(combinations(range(10, 100), 2))
    kinds = (
        [(f"What is {a} + {b}?", str(a + b)) for a, b in pairs],
        [(f"What is {b} - {a}?", str(b - a)) for a, b in pairs],
        [(f"What is {a} * {b}?", str(a * b)) for a, b in product(range(11, 100), range(11, 30))],
    )
    return _in_turns([merged(kind, seed) for kind in kinds])


def _gsm8k(seed: int) -> list[Question]:
    rows = [row for name in published_files("gsm8k") for row in _json_lines(name)]
    return merged(((r["question"], r["answer"].rpartition("####")[2].strip()) for r in rows), seed)


def _svamp(seed: int) -> list[Question]:
    rows = json.loads(fetch("svamp/SVAMP.json").read_bytes())
    texts = (in_context(row["Body"].strip(), row["Question"]) for row in rows)
    return merged(zip(texts, (cell_text(row["Answer"]) for row in rows), strict=True), seed)


def _movies(seed: int) -> list[Question]:
    rows = [row for name in published_files("movies") for row in _csv(fetch(name))[1:]]
    with_role = ((text, actor) for text, actor in rows if not text.startswith("Who acted as  in"))
    return merged(with_role, seed)


def _webquestions(seed: int) -> list[Question]:
    files = published_files("webquestions")
    rows = [row for name in files for row in json.loads(fetch(name).read_bytes())]
    return merged(((row["qText"], answer) for row in rows for answer in row["answers"]), seed)


def _nq_open(seed: int) -> list[Question]:
    rows = _json_lines("nq_open/NQ-open.dev.jsonl")
    return merged(((row["question"], answer) for row in rows for answer in row["answer"]), seed)


def mmlu_category(subject: str) -> str:
    matches = (name for name, words in _MMLU_CATEGORIES.items() if re.search(words, subject))
    return next(matches, "other")


def _mmlu(seed: int) -> list[Question]:
    """The four broad categories take turns, so that any limit keeps them balanced."""
    by_text = {}
    for name in published_files("mmlu/test"):
        for text, *options, letter in _csv(fetch(name)):
            question = shuffled_choice(text, options, LETTERS.index(letter), seed)
            by_text[text, frozenset(options)] = mmlu_category(Path(name).stem), question
    by_category = defaultdict(list)
    for category, question in by_text.values():
        by_category[category].append(question)
    return _in_turns([shuffled(questions, seed) for questions in by_category.values()])


def _truthfulqa(seed: int) -> list[Question]:
    header, *rows = _csv(fetch("truthfulqa/TruthfulQA.csv"))
    text, right, wrong = map(header.index, ("Question", "Best Answer", "Best Incorrect Answer"))
    return shuffled(
        [shuffled_choice(row[text], [row[right], row[wrong]], 0, seed) for row in rows], seed
    )


def _in_turns(groups: list[list[Question]]) -> list[Question]:
    return [question for turn in zip(*groups, strict=False) for question in turn]


def _csv(path: Path) -> list[list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def _json_lines(name: str) -> Iterator[dict[str, Any]]:
    return map(json.loads, fetch(name).read_bytes().splitlines())


QUESTION_SETS = {
    "geography": QuestionSet(
        "name", _geography, _begun("Give the name only. {question}", "Country:", 12)
    ),
    # Told to give a number only, a small model answers the judging question with a number too.
    "arithmetic": QuestionSet("numeric", _arithmetic, _begun("{question}", "Answer: ", 14)),
    "gsm8k": QuestionSet("numeric", _gsm8k),
    "svamp": QuestionSet("numeric", _svamp),
    "movies": QuestionSet("name", _movies),
    "webquestions": QuestionSet("name", _webquestions, notes=(_INCOMPLETE,)),
    "nq-open": QuestionSet("name", _nq_open),
    "mmlu": QuestionSet("choice", _mmlu, {"limit": 400}),
    "truthfulqa": QuestionSet("choice", _truthfulqa),
}
