"""A transcript with its roles, and the tokens that were read in the colours of their scores."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import pandas as pd

from probescope.app import markup
from probescope.app.charts.bars import bars
from probescope.app.charts.style import GREY, LABELS
from probescope.app.names import Row, wrapped
from probescope.app.sections.section import Chart, Section, grouped
from probescope.pipelines.core.examples import Example, Span
from probescope.wording import number


def conversation(
    example: Example, tokens: Sequence[Span], scores: Sequence[float], scale: float
) -> str:
    """HTML. A score of `scale` or more has the full colour. With no scores, the spans are grey."""
    marks = [
        (token, LABELS["true" if score > 0 else "false"], min(abs(score) / scale, 1), number(score))
        for token, score in zip(tokens, scores, strict=False)
    ] or [(span, GREY, 0.3, "") for span in example.spans]

    def pieces(at: int, content: str) -> Iterator[markup.Marked | str]:
        shown = 0
        for span, hue, strength, title in marks:
            start, end = span.start, len(content) if span.end is None else span.end
            if (
                span.message == at and end > shown
            ):  # a character of several tokens goes to the first
                yield content[shown:start]
                yield markup.Marked(content[max(start, shown) : end], hue, strength, title)
                shown = end
        yield content[shown:]

    return markup.conversation(
        (message.role, pieces(at, message.content), _calls(message.as_dict()))
        for at, message in enumerate(example.messages)
    )


def stored(row: Row, names: Mapping[str, str], scale: float) -> str:
    """HTML of a row of `queries.scored_transcripts`, under the probe's call."""
    example = Example.from_row(row)
    label, call = (names.get(row[key], row[key]) for key in ("label", "call"))
    mistaken = row["call"] != row["label"]
    position = example.position or ""
    known_as = f"Id {example.own_id}, {position}" if example.own_id else f"At {position}"
    heading = (
        f"{'Mistake: labelled' if mistaken else 'Labelled'} {example.label_name or label}, called "
        f"{call}. The probe gives its label a probability of {row['probability_label']:.3f}. "
        f"{known_as}, {row['split']} split."
    )
    tokens = [Span(*token) for token in row["tokens"] or ()]
    said = conversation(example, tokens, row["token_scores"] or (), scale)
    return markup.notice(heading, "warning" if mistaken else "info") + said


def mistakes(rows: Sequence[Row], names: Mapping[str, str]) -> Section:
    """How many of each label the probe gets wrong, among rows of `queries.ranked_transcripts`."""
    by_label = grouped(rows, "label")
    table = pd.DataFrame(
        {
            "row": wrapped(f"Labelled {names.get(label, label)}"),
            "value": wrong / len(by_label[label]),
            "text": f"{wrong:,} of {len(by_label[label]):,}",
            "colour": hue,
        }
        for label, hue in LABELS.items()
        if label in by_label
        for wrong in [sum(row["mistaken"] for row in by_label[label])]
    )
    draw = partial(bars, title="Share that the probe gets wrong", maximum=1)
    return Section(charts=[Chart(table, draw)] if rows else [])


def colours(names: Mapping[str, str], scale: float) -> str:
    """What the colours mean."""
    true, false = (names.get(label, label) for label in ("true", "false"))
    return (
        f"A token's score is the probe's log-odds of “{true}” (blue) over “{false}” (orange), from "
        f"that token alone. The colour is full at ±{number(scale)}, and pointing at a token shows "
        "its score. The model saw the uncoloured text, but the probe did not read it."
    )


def _calls(message: Row) -> str:
    others = {key: value for key, value in message.items() if key not in ("role", "content")}
    return json.dumps(others, ensure_ascii=False) if others else ""
