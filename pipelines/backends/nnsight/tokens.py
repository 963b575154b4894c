"""Text to token ids: statements, conversations, and the tokens that stand for options."""

import json
import re
import threading
from collections.abc import Callable, Sequence
from datetime import date
from difflib import SequenceMatcher
from functools import cached_property
from os.path import commonprefix
from typing import Any

from jinja2 import TemplateError

from probescope.errors import ProbescopeError
from probescope.pipelines.core.backend import (
    Encoded,
    EncodedExample,
    EncodedJudging,
    EncodedTranscript,
    TokenIds,
    TokenRequest,
)
from probescope.pipelines.core.examples import ROLES, Example, Format, Span

_PLACEHOLDER, _REPLY = "PLACEHOLDER7f3a", "REPLY7f3a"
# Some templates print today's date, which would change every activation overnight.
_FIXED_DATE = (
    "{% macro strftime_now(format) %}{{ format"
    + "".join(f"|replace('%{code}', '{date(2024, 7, 26):%{code}}')" for code in "aAbBdeFHjmMSyY")
    + "|replace('%-d', '26')|replace('%-m', '7') }}{% endmacro %}{{ '' }}"
)
_TEMPLATE_REMEDY = "Save the model to a folder, and correct its chat_template.jinja."
_THINKING_OFF = {"enable_thinking": False, "thinking": False}
_OPEN_THOUGHT = re.compile(r"<((?:\w+:)?(?:think|thinking|thought))>\s*\Z")


class Tokens:
    def __init__(self, tokenizer: Any, end_ids: Sequence[int], max_length: int | None) -> None:
        self._tokenizer, self._end_ids, self.max_length = tokenizer, end_ids, max_length
        self.has_template = bool(tokenizer.chat_template)
        self._template = self.has_template and _FIXED_DATE + tokenizer.get_chat_template()
        # A call reconfigures the Rust tokenizer, which threads cannot share meanwhile.
        self._lock = threading.Lock()

    def example(self, example: Example) -> EncodedExample:
        """In a conversation, a span has the ids that the template gives it, up to its last."""
        if example.is_transcript:
            return self._transcript(example)
        (span,), text = example.spans, example.text
        start = span.start
        in_message: Callable[[int], int] = int
        if isinstance(example.content, str):
            encoded = self._encode(
                example.content, add_special_tokens=True, split_special_tokens=True
            )
        else:
            whole, in_message = self._locate(_turns(example), span.message)
            end = None if self.has_template else in_message(start + len(text))
            encoded = self.encode(whole[:end])

        def place(at: int) -> int:
            return in_message(start + at)

        own = encoded.covering(place(0), place(len(text)))
        indent = len(text) - len(text.lstrip())  # which a template may have trimmed
        shift = place(indent) - indent
        return EncodedExample(
            encoded.ids[: own.stop],
            tuple((a - shift, b - shift) for a, b in encoded.spans[: own.stop]),
            own,
            encoded.covering(*map(place, example.object_span)) if example.object_span else None,
        )

    def omitted(self, example: Example) -> set[str]:
        """Each message and tool call gets a mark, which the rendered text then has or lacks."""
        messages, marks = [message.as_dict() for message in example.messages], dict[str, str]()

        def marked(text: object, what: str) -> str:
            marks[mark := f"{_PLACEHOLDER}x{len(marks)}x"] = what
            return f"{text}{mark}"

        for message in messages:
            if message["content"].strip():
                what = f"a message by the {message['role']}"
                message["content"] = marked(message["content"], what)
            for call in message.get("tool_calls") or ():
                if isinstance(call, dict) and isinstance(own := call.get("function", call), dict):
                    own["name"] = marked(own.get("name"), "a tool call")
        try:
            whole = self._apply(messages, tools=json.loads(example.tools or "null"))
        except ProbescopeError:  # A template that checks the texts refuses the marks.
            return set()
        return {what for mark, what in marks.items() if mark not in whole}

    def statement(
        self, text: str, object_span: tuple[int, int] | None = None, format: Format = "plain"
    ) -> EncodedExample:
        """As `example`, of a bare text."""
        return self.example(Example(text, object_span=object_span).formatted(format))

    def prompt(self, example: Example) -> str:
        if example.is_transcript:
            said = [message.as_dict() for message in example.messages]
            tools = json.loads(example.tools or "null")
            return self._without_thought(said, add_generation_prompt=True, tools=tools).rstrip(" ")
        turns = _turns(example)
        return (
            self._open_reply(turns) if len(turns) % 2 else self._open_reply(turns[:-1], turns[-1])
        )

    def open_turn(self, user: str, answer: str = "") -> str:
        """A user turn, then the assistant's turn as far as `answer`, left open."""
        return self.prompt(Example.chat(user, answer))

    def choice(self, example: Example, words: Sequence[str]) -> TokenRequest:
        before, tokens = self.options(self.prompt(example), words)
        return TokenRequest.of_next(before.ids, tokens)

    def judging(
        self, example: Example, labels: Sequence[str], letters: Sequence[str] = ()
    ) -> EncodedJudging:
        """The answer is rendered as an earlier reply, which a template may trim."""
        (span,) = example.spans
        start = span.start
        text, place = self._locate(_turns(example), span.message)
        context, label_ids = self.options(text, labels)
        own = context.covering(place(start), place(start + len(example.text)))
        if not own:
            raise ProbescopeError(
                f"The chat template leaves nothing of the answer {example.text[:40]!r} to read. "
                "Remove that answer."
            )
        letter_ids = self.options(text[: place(0)], letters)[1] if letters else ()
        return EncodedJudging(context.ids, own, label_ids, letter_ids)

    def encode(self, conversation: str) -> Encoded:
        """Encode what `prompt` gave. A template brings its own BOS."""
        return self._encode(conversation, add_special_tokens=not self.has_template)

    def encode_prompt(self, conversation: str) -> TokenIds:
        """As `encode`, less a final space where the tokenizer would join it to a number."""
        ids = self.encode(conversation).ids
        if conversation.endswith(" ") and self.encode(conversation + "1").ids[: len(ids)] != ids:
            return self.encode(conversation.rstrip(" ")).ids
        return ids

    def options(self, conversation: str, words: Sequence[str]) -> tuple[Encoded, TokenIds]:
        """The context after which one token tells the words apart, and each word's token.

        A space that is a token of its own, as before SentencePiece's digits, joins the context.
        """
        opening, space = self._reply_opening
        if not conversation.endswith(opening if self.has_template else ":"):
            space = ""
        texts = [self.encode(conversation + space + word) for word in words]
        shared = len(commonprefix([text.ids for text in texts]))  # noqa: RUF071
        tokens = tuple(text.ids[shared] for text in texts if len(text.ids) > shared)
        if len(set(tokens)) < len(words):
            raise ProbescopeError(
                f"This tokenizer has no distinct tokens for {', '.join(words)}. Use another model."
            )
        return Encoded(texts[0].ids[:shared], texts[0].spans[:shared]), tokens

    def decode_after(self, prompt: TokenIds, ids: Sequence[int]) -> str:
        """Decoded alone, `ids` would lose a leading space."""
        with self._lock:
            before, whole = self._tokenizer.batch_decode(
                [list(prompt[-4:]), [*prompt[-4:], *ids]], clean_up_tokenization_spaces=False
            )
        return str(whole[len(before) :])

    def decode(self, ids: Sequence[int]) -> str:
        """With special tokens, as the model sees it."""
        return self.decode_after((), ids)

    @staticmethod
    def opens_thought(text: str) -> bool:
        return bool(_OPEN_THOUGHT.search(text))

    @cached_property
    def end_of_turn_ids(self) -> frozenset[int]:
        _, after = _around(self._render(("Hello", _PLACEHOLDER, "Hello")))
        closing = self._encode(after.lstrip(), add_special_tokens=False).ids[:1]
        marker = set(closing) & set(self._tokenizer.added_tokens_decoder)
        return frozenset({*self._end_ids, *marker, self._tokenizer.eos_token_id} - {None})

    @cached_property
    def line_break_ids(self) -> frozenset[int]:
        pieces = self._tokenizer.batch_decode([[token] for token in range(len(self._tokenizer))])
        return frozenset(token for token, piece in enumerate(pieces) if "\n" in piece)

    @cached_property
    def ordinary_ids(self) -> list[int]:
        """The vocabulary without special and added tokens."""
        special = {*self._tokenizer.all_special_ids, *self._tokenizer.added_tokens_decoder}
        return sorted(set(self._tokenizer.get_vocab().values()) - special)

    def _transcript(self, example: Example) -> EncodedTranscript:
        """The ids of `apply_chat_template`, as far as the last token that is read."""
        messages = [message.as_dict() for message in example.messages]
        tools = json.loads(example.tools or "null")
        whole = self._apply(messages, tools=tools)
        encoded = self._encode(whole, checked=False, add_special_tokens=not self.has_template)
        read: dict[int, Span] = {}
        object_start, offset, settled = (example.object_span or (-1,))[0], 0, None
        for span in example.spans:
            number, turn = span.message, example.messages[span.message].content
            marked = [*messages[:number], messages[number] | {"content": _PLACEHOLDER}]
            around = _around(self._apply(marked + messages[number + 1 :], tools=tools))
            # A template may write other markers around a thought, so only what is alike counts.
            first = len(commonprefix([whole, around[0]]))  # noqa: RUF071
            after = len(commonprefix([whole[first:][::-1], around[1][::-1]]))  # noqa: RUF071
            end = len(turn) if span.end is None else span.end
            for old, new, size in _kept(turn, whole[first : len(whole) - after]):
                shift, low, high = first + new - old, max(old, span.start), min(old + size, end)
                for at in encoded.covering(low + shift, high + shift) if low < high else ():
                    a, b = encoded.spans[at]
                    read.setdefault(at, Span(number, max(a - shift, low), min(b - shift, high)))
                    if settled is None and 0 <= object_start < offset + b - shift - span.start:
                        settled = range(at, at + 1)
            offset += end - span.start + 1
        if not any(read):
            raise ProbescopeError(
                f"The chat template leaves nothing of {example.text[:40]!r} to read. "
                "Leave that transcript out."
            )
        own = range(min(read), max(read) + 1)
        if self.max_length and own.stop > self.max_length:
            raise ProbescopeError(
                f"The transcript has {own.stop:,} tokens up to the end of its span, and the model "
                f"takes {self.max_length:,}. Drop its earliest turns, leave it out, or use a "
                "model with a longer context."
            )
        return EncodedTranscript(encoded.ids[: own.stop], (), own, settled, read)

    def _open_reply(self, turns: Sequence[str], answer: str = "") -> str:
        """Spaces before an empty answer are left off: they belong to its first token."""
        if self._prompt_adds_to_reply:
            begun = self._render(turns) + answer
        else:
            begun, _ = _around(self._render((*turns, answer + _REPLY)), _REPLY)
        return begun if answer else begun.rstrip(" ")

    @cached_property
    def _prompt_adds_to_reply(self) -> bool:
        """Whether the generation prompt has more than a finished reply, such as a thought."""
        prompt = self._render(("Hello",)).rstrip()
        finished = _around(self._render(("Hello", _PLACEHOLDER)))[0].rstrip()
        adds = prompt != finished and prompt.startswith(finished)
        return adds or self.opens_thought(finished)

    @cached_property
    def _reply_opening(self) -> tuple[str, str]:
        """What follows the user's words in an open turn, and the spaces that come after that."""
        opening = _around(self.open_turn(_PLACEHOLDER, "A"))[1].removesuffix("A")
        return opening.rstrip(" "), opening[len(opening.rstrip(" ")) :]

    def _locate(self, turns: Sequence[str], number: int) -> tuple[str, Callable[[int], int]]:
        """The conversation, and the place in it of each character of one turn."""
        number %= len(turns)
        whole, turn = self._open_reply(turns), turns[number]
        marked = [*turns[:number], _PLACEHOLDER, *turns[number + 1 :]]
        before, after = _around(self._open_reply(marked))
        if not (whole.startswith(before) and whole.endswith(after)):
            raise ProbescopeError(
                f"The chat template changes its markers around {turn[:40]!r}. {_TEMPLATE_REMEDY}"
            )
        kept = _kept(turn, whole[len(before) : len(whole) - len(after)])

        def place(at: int) -> int:
            places = (new + min(at - old, size) for old, new, size in kept if old <= at)
            return len(before) + max(places, default=0)

        return whole, place

    def _render(self, turns: Sequence[str]) -> str:
        """Alternate user and assistant turns. There is no system turn: some templates refuse it."""
        prompting = len(turns) % 2 == 1
        messages = [
            {"role": ROLES[number % 2], "content": turn} for number, turn in enumerate(turns)
        ]
        return self._without_thought(messages, add_generation_prompt=prompting)

    def _without_thought(self, messages: list[dict[str, Any]], **options: Any) -> str:
        rendered = self._apply(messages, **options, **_THINKING_OFF)
        # A template with no switch opens every reply with a thought. An empty one turns it off.
        return _OPEN_THOUGHT.sub(r"<\1>\n\n</\1>\n\n", rendered)

    def _apply(self, messages: list[dict[str, Any]], **options: Any) -> str:
        if not self.has_template:
            lines = (f"{turn['role'].title()}: {turn['content']}\n" for turn in messages)
            return "".join(lines) + "Assistant:" * bool(options.get("add_generation_prompt"))
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    messages, chat_template=self._template, tokenize=False, **options
                )
            )
        except (TemplateError, TypeError, ValueError) as error:
            roles = ", ".join(turn["role"] for turn in messages[:8])
            raise ProbescopeError(
                f"The chat template fails on turns by {roles} ({error}). Give turns that it "
                f"takes, or change it. {_TEMPLATE_REMEDY}"
            ) from error

    def _encode(self, text: str, *, checked: bool = True, **options: bool) -> Encoded:
        with self._lock:
            encoded = self._tokenizer(text, return_offsets_mapping=True, verbose=False, **options)
        ids, spans = encoded["input_ids"], encoded["offset_mapping"]
        while spans and spans[-1] == (0, 0):  # an end marker that the tokenizer appended
            ids.pop()
            spans.pop()
        if checked and self.max_length and len(ids) > self.max_length:
            raise ProbescopeError(
                f"The text ending {text[-40:]!r} has {len(ids)} tokens, and the model takes "
                f"{self.max_length}. Shorten it."
            )
        return Encoded(tuple(ids), tuple(spans))


def _turns(example: Example) -> list[str]:
    messages = example.messages
    if any(each.role != ROLES[number % 2] for number, each in enumerate(messages)):
        raise ProbescopeError(
            "A conversation must begin with the user, who then takes turns with the assistant. "
            "Join or drop its other messages."
        )
    return [message.content for message in messages]


def _kept(turn: str, shown: str) -> Sequence[tuple[int, int, int]]:
    """The runs of a turn that a template shows: the start in each text, and the length."""
    if shown in turn:
        return [(turn.rfind(shown), 0, len(shown))]
    if turn in shown:
        return [(0, shown.rfind(turn), len(turn))]
    return SequenceMatcher(None, turn, shown, autojunk=False).get_matching_blocks()[:-1]


def _around(rendered: str, marker: str = _PLACEHOLDER) -> tuple[str, str]:
    before, found, after = rendered.rpartition(marker)
    if not found:
        raise ProbescopeError(f"The chat template leaves a turn out. {_TEMPLATE_REMEDY}")
    return before, after
