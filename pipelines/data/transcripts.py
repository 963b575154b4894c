"""A table's conversations as examples, and which of them must stay in one split."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from probescope.errors import ProbescopeError
from probescope.files import digest
from probescope.pipelines.core.examples import REPLIES, REPLY, Example, Message
from probescope.pipelines.core.settings import suggestion
from probescope.pipelines.data.cells import cell_text, structured
from probescope.pipelines.data.column_words import unwrapped
from probescope.pipelines.data.conversations import as_json, is_typed, messages_of, spans_of
from probescope.pipelines.data.statement_text import linked
from probescope.pipelines.data.table import Table, is_chat

_FEW_ROWS = 20  # up to this many rows that share a context are always kept together
_IDS = ("id", "uid", "uuid", "idx", "index")
_LONGEST_ID = 200


def span_column(table: Table, span: str) -> str:
    """A span by its name, or the column that marks it."""
    if found := span if span in (REPLY, REPLIES) else table.find(span):
        return found
    hint = suggestion(span, [REPLY, REPLIES, *table.columns[:50]])
    raise ProbescopeError(
        f"The span '{span}' is not reply or replies, and {table.path} has no such column. {hint}"
    )


def transcript(table: Table, index: int, columns: Mapping[Any, str], span: str) -> Example:
    """A row without its label. `columns` are by role, and `span` is what `span_column` gave."""
    row = table.rows[index]
    cells = {role: row[column] for role, column in columns.items()}
    try:
        messages = _conversation(cells)
        spans = spans_of(messages, span, row.get(span))
    except ProbescopeError as error:
        raise table.fault(index, error) from None
    tools = structured(cells.get("tools"))
    return Example(
        tuple(messages),
        spans=spans,
        tools=as_json(tools) if isinstance(tools, list) else "",
        place=table.place(index),
        position=table.position(index),
    )


def own_ids(table: Table) -> list[str | None]:
    """From the column `id`, or else from one such as `transcript_id` that tells all rows apart."""
    for column in sorted(table.columns, key=lambda column: column != "id"):
        if re.split(r"[._]", column)[-1] in _IDS:
            ids = [cell_text(row[column])[:_LONGEST_ID] or None for row in table.rows]
            if column == "id" or len(set(ids) - {None}) == len(ids):
                return ids
    return [None] * len(table.rows)


def typed_transcript(text: str, span: str = REPLY) -> Example:
    """Messages as JSON or as "User: " turns. Any other text is a reply to an empty user turn."""
    conversation = is_chat(text) or is_typed(text)
    messages = messages_of(text) if conversation else Example.chat("", text).messages
    return Example(tuple(messages), spans=spans_of(messages, span))


def _conversation(cells: Mapping[str, Any]) -> list[Message]:
    """The system prompt and the reply may stand in columns of their own."""
    given, system = cells["messages"], cells.get("system")
    if "reply" in cells and isinstance(given, str) and not (is_chat(given) or is_typed(given)):
        given = [{"role": "user", "content": given}]
    messages = messages_of(given)
    if cell_text(system) and messages[0].role != "system":
        messages[:0] = messages_of([{"role": "system", "content": system}])
    if "reply" in cells:
        reply = cells["reply"]
        said = [{"role": "assistant", "content": unwrapped(reply)}]
        messages += messages_of(reply if is_chat(reply) else said)
    return messages


def with_shared_contexts(
    transcripts: Sequence[Example], given: Sequence[Sequence[Hashable]]
) -> tuple[list[Example], list[str]]:
    """Give one subject to each group, with notes. `given` are the table's groups for each row.

    Equal replies, such as "Yes", join nothing. A context that much of the set shares is a
    template, since keeping it together would leave nothing to test on.
    """
    # Each beginning of each conversation gets a number, which equal beginnings share.
    numbers: dict[tuple[int, Message], int] = {}

    def extended(before: int, message: Message) -> int:
        return numbers.setdefault((before, message), len(numbers) + 1)

    paths = [list(accumulate(each.messages, extended, initial=0)) for each in transcripts]
    contexts = [path[t.spans[-1].message] for path, t in zip(paths, transcripts, strict=True)]
    asked = [tuple(m.content for m in t.messages if m.role == "user") for t in transcripts]
    replied_to = set(contexts) - {0}
    shared: list[list[tuple[str, Hashable]]] = [
        [("context", node) for node in path if node in replied_to] + [("asked", questions)]
        for path, questions in zip(paths, asked, strict=True)
    ]
    rows_with = Counter(key for keys in shared for key in keys)
    most = {"context": len(paths) // 5, "asked": len(paths) // 10}
    common = {key for key, count in rows_with.items() if count > max(_FEW_ROWS, most[key[0]])}
    groups = linked(
        [
            [("whole", path[-1]), *(("given", group) for group in own), *set(keys) - common]
            + [("subject", each.group.casefold())] * bool(each.group)
            for each, path, own, keys in zip(transcripts, paths, given, shared, strict=True)
        ]
    )
    names = defaultdict(list)
    for group, each, questions in zip(groups, transcripts, asked, strict=True):
        made_up = f"{' '.join(questions)[:60]} #{digest(each.whole_text)[:12]}"
        names[group].append((not each.group, each.group or made_up))
    name = {group: min(candidates)[1] for group, candidates in names.items()}
    notes = ["Replies to one conversation, or to the same user turns, stay in one split."]
    if count := sum(("context", node) in common for node in contexts):
        notes.append(
            f"{count:,} of {len(paths):,} rows reply to a conversation that over a fifth of the "
            "set shares. Those are split apart, so the test rows repeat a context of training."
        )
    return [replace(t, group=name[g]) for g, t in zip(groups, transcripts, strict=True)], notes
