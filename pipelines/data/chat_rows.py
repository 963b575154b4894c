"""Rows that hold a conversation, as a list of messages with a role and a content."""

from typing import Any, NamedTuple

from probescope.pipelines.data.cells import cell_text, structured
from probescope.pipelines.data.table import Table

CHAT_COLUMNS = ("messages", "conversations", "conversation", "chat")
_SPEAKERS = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "bot"), "assistant"),
}


class Turn(NamedTuple):
    speaker: str  # system, user or assistant
    text: str


def is_chat(cell: Any) -> bool:
    messages = structured(cell)
    first = messages[0] if isinstance(messages, list) and messages else None
    return isinstance(first, dict) and ("role" in first or "from" in first)


def turns(table: Table, index: int, column: str) -> list[Turn]:
    messages = structured(table.rows[index][column])
    found = list(map(_turn, messages)) if isinstance(messages, list) else []
    if not found or None in found:
        raise table.fault(
            index,
            f"'{column}' is not a conversation in text. Write a list of messages such as "
            '{"role": "user", "content": "..."}, from the system, the user and the assistant.',
        )
    return [turn for turn in found if turn and (turn.text or turn.speaker != "system")]


def exchange(table: Table, index: int, column: str) -> tuple[str, str | None]:
    """What was asked, after any system message, and the reply if there is one."""
    said = turns(table, index, column)
    reply = said.pop().text if said and said[-1].speaker == "assistant" else None
    if [turn.speaker for turn in said] not in ([], ["user"], ["system", "user"]):
        raise table.fault(
            index, "the conversation is not one user turn and its reply. Keep one exchange a row."
        )
    return "\n\n".join(turn.text for turn in said), reply


def _turn(message: Any) -> Turn | None:
    if not isinstance(message, dict):
        return None
    speaker = _SPEAKERS.get(cell_text(message.get("role", message.get("from"))).casefold())
    content = message.get("content", message.get("value"))
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, dict) else part for part in content]
        content = "\n".join(parts) if all(isinstance(part, str) for part in parts) else None  # type: ignore[arg-type]
    if speaker is None or not isinstance(content, str | int | float):
        return None
    return Turn(speaker, cell_text(content))
