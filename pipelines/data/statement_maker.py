"""True, false and neither statements from subject-object facts, with no cue in their wording."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random

from probescope.errors import ProbescopeError
from probescope.pipelines.core.examples import Example, Label, StatementSet
from probescope.pipelines.core.settings import suggestion
from probescope.pipelines.data.cells import plain_text
from probescope.pipelines.data.invented_names import (
    Shape,
    StandIns,
    invent_names,
    pool_size,
    spelling,
)
from probescope.pipelines.data.statement_text import object_span
from probescope.pipelines.data.statements import (
    check_spreadsheet_safe,
    check_text,
    in_canonical_order,
)
from probescope.pipelines.data.table import Table
from probescope.pipelines.data.table_files import read_table

Fact = tuple[str, str]  # subject, object
Wording = Callable[[str, str, bool], str]  # subject, object, negated

_EXCHANGE_ATTEMPTS = 300
_SLOT = re.compile(r"\{(subject|object)\}|\[(?:([^\[\]{}|]*)\|)?([^\[\]{}|]+)\]")

MAX_FACTS = 50_000
MAX_NAME_CHARACTERS = 200


@dataclass(frozen=True)
class Template:
    """A wording such as "{subject} is [not] in {object}." or "{subject} [has|lacks] {object}."."""

    text: str

    def __post_init__(self) -> None:
        slots = sorted(found[1] or "negation" for found in _SLOT.finditer(self.text))
        stray = re.search(r"[\[\]{}]", _SLOT.sub("", self.text))
        if stray or set(slots) != {"negation", "object", "subject"}:
            raise ProbescopeError(
                "A template needs {subject}, {object} and a negation in square brackets, and no "
                "other brackets: '{subject} is [not] in {object}.' or "
                "'{subject} [lives|does not live] in {object}.'"
            )
        if self("a", "b", False) == self("a", "b", True):
            raise ProbescopeError("The template reads the same when negated. Change its [...].")

    def __call__(self, subject: str, name: str, negated: bool) -> str:
        def polarity(slot: re.Match[str]) -> str:
            return slot[0] if slot[1] else slot[3] if negated else slot[2] or ""

        frame = " ".join(_SLOT.sub(polarity, self.text).split())
        return _SLOT.sub(lambda slot: subject if slot[1] == "subject" else name, frame)


def invented_subjects_needed(facts: int, neither_share: float) -> int:
    return round(facts * neither_share / (1 - neither_share))


def make_statements(
    facts: Iterable[Fact],
    wording: Wording,
    invented_subjects: Sequence[str],
    invented_objects: Sequence[str],
    neither_subjects: int,
    rng: Random,
    may_hold: Callable[[str, str], bool] = lambda subject, name: False,
) -> list[Example]:
    """Four rows for each fact and each neither subject: two objects, affirmed and negated.

    The wrong objects are a rearrangement of the right ones, so each subject, object and polarity
    is true exactly as often as it is false. A fact that cannot take part in that is left out.
    `may_hold` names further pairs that must not be called false.

    Each neither subject copies the shape of one fact's rows, with the invented names that come
    nearest, so the more of those there are to choose from, the less their length tells.
    """
    ordered = sorted(set(facts))
    pairs: list[tuple[Fact, Label, Label]] = []
    wrong_objects = _wrong_objects(ordered, may_hold, rng)
    for (subject, right), wrong in wrong_objects.items():
        pairs += [((subject, right), "true", "false"), ((subject, wrong), "false", "true")]
    if not pairs:
        raise ProbescopeError(
            "No fact can be given a wrong object. Add subjects whose objects differ."
        )
    naming = Random(rng.random())
    subjects, objects = StandIns(invented_subjects, naming), StandIns(invented_objects, naming)
    for fact in _spread_over_shapes(wrong_objects, neither_subjects, naming):
        subject, names = subjects.take(fact[0]), objects.borrow((fact[1], wrong_objects[fact]))
        pairs += [((subject, name), "neither", "neither") for name in names]
    statements = []
    for (subject, name), affirmed_label, negated_label in pairs:
        for negated, label in ((False, affirmed_label), (True, negated_label)):
            text = wording(subject, name, negated)
            check_text(text)
            if (span := object_span(text, name)) is None:
                raise ProbescopeError(
                    f"The object is not a whole word in {text[:80]!r}. Put a space beside it."
                )
            statements.append(Example(text, label, subject, span, negated))
    return in_canonical_order(statements)


def _spread_over_shapes(facts: Iterable[Fact], count: int, rng: Random) -> list[Fact]:
    """Evenly spaced facts in order of shape, which keeps each shape's share better than chance."""
    ranked = sorted(facts, key=lambda fact: (*map(Shape.of, fact), rng.random()))
    chosen = [ranked[(2 * at + 1) * len(ranked) // (2 * count)] for at in range(count)]
    return rng.sample(chosen, count)  # so that no shape is always served last


def _wrong_objects(
    facts: Sequence[Fact], may_hold: Callable[[str, str], bool], rng: Random
) -> dict[Fact, str]:
    """Facts exchange objects until as many as possible hold a wrong one."""
    used = defaultdict(set)  # a subject's right objects, and the wrong ones it holds
    for subject, name in facts:
        used[subject].add(_identity(name))

    def suits(fact: Fact, name: str) -> bool:
        return _identity(name) not in used[fact[0]] and not may_hold(fact[0], name)

    wrong: dict[Fact, str] = {}
    for fact in rng.sample(facts, len(facts)):
        for _ in range(0 if fact in wrong else _EXCHANGE_ATTEMPTS):
            other = rng.choice(facts)
            offered = wrong.get(other, other[1])
            if suits(fact, offered) and suits(other, fact[1]):
                if other in wrong:
                    used[other[0]].remove(_identity(offered))
                for taker, name in ((fact, offered), (other, fact[1])):
                    wrong[taker] = name
                    used[taker[0]].add(_identity(name))
                break
    return wrong


def _identity(name: str) -> str:
    """Equal for "the Côte d'Ivoire" and "Cote d'Ivoire", which must not be each other's foil."""
    bare = re.sub(r"^(the|an?) ", "", name, flags=re.IGNORECASE)
    return bare if re.search(r"[\d+#]", bare) else spelling(bare) or bare


def statements_from_facts(
    path: Path,
    template: str,
    subject_column: str = "subject",
    object_column: str = "object",
    neither_share: float = 0.25,
    seed: int = 0,
    encoding: str | None = None,
) -> StatementSet:
    """Any pair that the table does not list is taken to be false."""
    if not 0 <= neither_share <= 0.5:
        raise ProbescopeError("The share of neither statements must be between 0 and 0.5.")
    wording = Template(plain_text(template))
    table = read_table(path, (subject_column, object_column), encoding)
    facts = _facts(table, subject_column, object_column)
    subjects, objects = [subject for subject, _ in facts], [name for _, name in facts]
    notes = []

    # Counted first, since the neither share is a share of the rows that are made.
    usable = len(make_statements(facts, wording, (), (), 0, Random(seed))) // 4
    if usable < len(facts):
        notes.append(
            f"Left out {len(facts) - usable:,} of {len(facts):,} facts: their objects are too "
            "common to be wrong as often as right, and would give the label away."
        )
    needed = invented_subjects_needed(usable, neither_share)
    rng = Random(seed)
    new_subjects = invent_names(subjects, objects, pool_size(needed), rng)
    if needed and not new_subjects:
        raise ProbescopeError(
            f"No new names can be made from the subjects in {path}. "
            "Add more that are spelt in letters, or set --neither to 0."
        )
    if len(new_subjects) < needed:
        notes.append(f"Only {len(new_subjects):,} of {needed:,} subjects could be invented.")
    needed = min(needed, len(new_subjects))
    # A handful of invented objects would let one word stand for the whole class.
    object_count = max(2, min(len(set(objects)), needed))
    new_objects = invent_names(objects, [*subjects, *new_subjects], pool_size(object_count), rng)
    if new_subjects and len(new_objects) < object_count:
        new_objects = sorted(set(objects))
        notes.append("Too few objects could be invented, so neither statements use real ones.")
    if new_subjects:
        notes.append("Invented names are checked against this table only. Read them for real ones.")
    statements = make_statements(facts, wording, new_subjects, new_objects, needed, Random(seed))
    return StatementSet(path.stem, tuple(statements), tuple(notes))


def _facts(table: Table, *chosen: str) -> Sequence[Fact]:
    if len(table.rows) > MAX_FACTS:
        raise ProbescopeError(f"{table.path} has over {MAX_FACTS:,} facts. Keep a sample of them.")
    subject_column, object_column = found = [table.find(name) for name in chosen]
    if not any(found) and chosen == ("subject", "object") and len(table.columns) == 2:
        subject_column, object_column = table.columns
    if not subject_column or not object_column:
        role, name = ("object", chosen[1]) if subject_column else ("subject", chosen[0])
        raise ProbescopeError(
            f"{table.path} has no column '{name}'. Name the {role}'s column with --{role}. "
            f"{suggestion(name, list(table.columns))}"
        )
    if subject_column == object_column:
        raise ProbescopeError("The subject and the object are the same column. Name two columns.")
    subjects, objects = _names(table, subject_column), _names(table, object_column)
    return sorted(set(zip(subjects, objects, strict=True)))


def _names(table: Table, column: str) -> list[str]:
    """A column's cells, with one spelling for names that differ only in letter case."""
    names = []
    for index, row in enumerate(table.rows):
        names.append(name := " ".join(plain_text(row[column]).split()))
        try:
            if not 0 < len(name) <= MAX_NAME_CHARACTERS or isinstance(row[column], list | dict):
                raise ProbescopeError(
                    f"write one name of 1 to {MAX_NAME_CHARACTERS} characters under '{column}'."
                )
            check_spreadsheet_safe(name)
        except ProbescopeError as error:
            raise table.fault(index, error) from None
    usual = {name.casefold(): name for name in sorted(names, key=lambda n: (n.istitle(), n))}
    return [usual[name.casefold()] for name in names]
