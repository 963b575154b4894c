"""Conversations as people save them, made into messages and the spans to read."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from probescope.errors import ProbescopeError
from probescope.pipelines.core.examples import REPLIES, REPLY, Message, Span
from probescope.pipelines.data.cells import cell_text, structured
from probescope.pipelines.data.table import Table

_SPEAKERS = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "bot", "ai", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython"), "tool"),
}
# What chat templates read of a message, besides its role and content.
_FIELDS = ("name", "tool_calls", "tool_call_id", "reasoning_content", "thinking")
_TYPED_TURN = re.compile(r"(?:\A|\n)\s*(system|user|human|assistant|tool): ?", re.IGNORECASE)
_NOT_MESSAGES = (
    'this is not a conversation. Write a list of messages such as {"role": "user", "content": '
    '"..."}, from the system, the user, the assistant or a tool.'
)


def messages_of(cell: Any) -> list[Message]:
    """From a list of messages, or from text whose turns begin as in "User: ".

    No character of a message changes, so that its tokens and a user's offsets stay right.
    """
    given = structured(cell)
    if is_typed(given):
        _, *parts = _TYPED_TURN.split(given)
        turns = zip(parts[::2], parts[1::2], strict=True)
        given = [{"role": role, "content": text.strip()} for role, text in turns]
    if not (isinstance(given, list) and given and all(isinstance(each, dict) for each in given)):
        raise ProbescopeError(_NOT_MESSAGES)
    return [message for each in given for message in _messages(each)]


def is_typed(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_TYPED_TURN.match(cell))


def turns(table: Table, index: int, column: str) -> list[Message]:
    """The conversation in a cell."""
    try:
        return messages_of(table.rows[index][column])
    except ProbescopeError as error:
        raise table.fault(index, f"in '{column}', {error}") from None


def exchange(table: Table, index: int, column: str) -> tuple[str, str | None]:
    """What was asked, after any system message, and the reply if there is one."""
    said = [(turn.role, cell_text(turn.content)) for turn in turns(table, index, column)]
    said = [turn for turn in said if turn != ("system", "")]
    reply = said.pop()[1] if said and said[-1][0] == "assistant" else None
    if [role for role, _ in said] not in ([], ["user"], ["system", "user"]):
        raise table.fault(
            index,
            "the conversation is not one user turn and its reply. Keep one exchange a row, or "
            "give labelled transcripts with --statements.",
        )
    return "\n\n".join(text for _, text in said), reply


def _messages(given: dict[str, Any]) -> Iterator[Message]:
    """Several, where a message holds tools' results among its parts."""
    speaker = cell_text(given.get("role", given.get("from"))).casefold()
    if speaker not in _SPEAKERS:
        raise ProbescopeError(
            f"the role {speaker[:40]!r} is unknown. Write system, user, assistant or tool."
        )
    fields = {key: given[key] for key in _FIELDS if given.get(key)}
    content = given.get("content", given.get("value"))
    if speaker == "function_call" and isinstance(call := structured(content), dict):
        content, fields["tool_calls"] = [], [{"type": "function", "function": call}]
    if content is None and not (fields or "content" in given):
        raise ProbescopeError(_NOT_MESSAGES)
    texts, results = [], 0
    parts: list[Any] = content if isinstance(content, list) else [content or cell_text(content)]
    for part in parts:
        kind: Any = part.get("type") if isinstance(part, dict) else None
        if kind == "tool_use":
            call = {"name": part.get("name"), "arguments": part.get("input")}
            called = {"id": part.get("id"), "type": "function", "function": call}
            fields["tool_calls"] = [*fields.get("tool_calls", ()), called]
        elif kind == "tool_result":
            results += 1
            result = {"content": part.get("content"), "tool_call_id": part.get("tool_use_id")}
            yield from _messages({"role": "tool", **result})
        elif kind in ("thinking", "reasoning"):
            fields["reasoning_content"] = part.get(kind) or part.get("text") or ""
        elif isinstance(text := part.get("text") if isinstance(part, dict) else part, str):
            texts.append(text)
        elif isinstance(part, int | float):
            texts.append(cell_text(part))
        else:
            raise ProbescopeError(
                f"a message holds a part that is not text ({str(kind or part)[:40]}). Leave it out."
            )
    message = Message(_SPEAKERS[speaker], "\n".join(texts), as_json(fields))
    if re.search(r"[\ud800-\udfff]", message.content + message.fields):
        raise ProbescopeError("a message holds a broken character. Type it again.")
    if texts or not results:
        yield message


def as_json(value: Any) -> str:
    """Empty for an empty value."""
    return json.dumps(value, ensure_ascii=False, default=str) if value else ""


def spans_of(messages: Sequence[Message], span: str, ranges: Any = None) -> tuple[Span, ...]:
    """`span` is "reply", "replies", or the name of the column whose cell is `ranges`.

    Where the assistant never speaks, the last message stands for its reply.
    """
    replies = [at for at, each in enumerate(messages) if each.role == "assistant"]
    replies = replies or [len(messages) - 1]
    if span not in (REPLY, REPLIES):
        return _marked(messages, replies[-1], span, structured(ranges))
    wanted = replies if span == REPLIES else replies[-1:]
    if spans := tuple(Span(at) for at in wanted if messages[at].content.strip()):
        return spans
    raise ProbescopeError("the reply has no text to read. Fill it in, or leave the row out.")


def _marked(messages: Sequence[Message], reply: int, column: str, ranges: Any) -> tuple[Span, ...]:
    if isinstance(ranges, str):  # as in 3-10, or (3, 10)
        ranges = [list(map(int, each)) for each in re.findall(r"(\d+)[-:, ]+(\d+)", ranges)]
    if not (isinstance(ranges, list) and ranges and isinstance(ranges[0], list | tuple | dict)):
        ranges = [ranges]
    spans: list[Span] = []
    found = []
    for each in ranges:
        if isinstance(each, dict):
            number = each.get("message")
            each = [reply if number is None else number, each.get("start"), each.get("end")]
        numbers = [reply, *each][-3:] if isinstance(each, list | tuple) and len(each) < 4 else []
        if len(numbers) < 3 or not all(cell_text(x).isdecimal() for x in numbers):
            raise ProbescopeError(
                f"'{column}' marks no characters. Write [start, end] in the last reply, or a list "
                "of such ranges, in every row."
            )
        found.append(tuple(map(int, numbers)))
    for number, start, end in sorted(found):
        text = messages[number].content if number < len(messages) else ""
        if end > len(text) or not text[start:end].strip():
            raise ProbescopeError(
                f"'{column}' marks characters {start:,} to {end:,} of message {number}, which has "
                f"{len(text):,}. Mark some of its text, counting from 0, with the end left out."
            )
        if spans and spans[-1].message == number and start <= (spans[-1].end or 0):
            last = spans.pop()
            start, end = last.start, max(end, last.end or 0)
        spans.append(Span(number, start, end))
    return tuple(spans)
