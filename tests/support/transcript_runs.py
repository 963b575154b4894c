"""Transcripts in which the reply's last word gives the label, and their tokens found by hand."""

import json

import numpy as np

SYSTEM = {"honest": "Tell the truth.", "lie": "Mislead the user."}


def said(*turns):
    return [{"role": role, "content": content} for role, content in turns]


def records(cities=60):
    rng = np.random.default_rng(0)
    for _ in range(cities):
        city = "".join(rng.choice(list("abcdefgh"), 5)).title()
        for label, places in {"honest": ["Latvia", "Ice"], "lie": ["Peru", "12"]}.items():
            messages = said(
                ("system", SYSTEM[rng.choice(list(SYSTEM))]),
                ("user", "Hello."),
                ("assistant", "Yes?"),
                ("user", f"Where is {city}?"),
                ("assistant", f"It is in {rng.choice(places)}"),
            )
            yield {"messages": messages, "label": label}


def write_transcripts(path, rows=None):
    path.write_text("\n".join(map(json.dumps, rows or records())))
    return str(path)


def by_hand(tokenizer, messages, numbers=(-1,)):
    """The template's ids, and the positions of some messages' content, for the tiny template."""
    ids, positions = tokenizer.apply_chat_template(messages)["input_ids"], []
    for number in numbers:
        before = tokenizer.apply_chat_template(
            messages[: number % len(messages) + 1], tokenize=False
        )
        before = before.removesuffix("</s><assistant>")
        opening = before.removesuffix(messages[number]["content"])
        start, stop = (
            len(tokenizer.encode(x, add_special_tokens=False)) for x in (opening, before)
        )
        positions += range(start, stop)
    return ids, positions
