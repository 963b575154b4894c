"""The audit's remedies, which name options of its command, in the words of a page's menus."""

import re
from collections.abc import Mapping
from dataclasses import replace

from probescope.app.sections.section import Section

NO_COLUMN = "No column"
ROLE_MENUS = {
    "correct": "Right or wrong",
    "question": "Question",
    "response": "Answer",
    "p_judge": "The model's judgement",
    "log_probability": "The model's confidence",
    "domain": "Domain",
}
RARER_ROLE_MENUS = {
    "reference": "Reference answer",
    "wrong": "Wrong reference answer",
    "options": "Options",
    "context": "Context",
    "statement": "Statement",
    "messages": "Conversation",
    "reply": "Last reply",
    "system": "System prompt",
    "subject": "Subject",
    "group": "Group",
}
# By the option that each menu stands for, or by the role that it gives `--columns`.
TABLE_MENUS = {
    "score": "Scores",
    "higher": "A higher score means",
    "cue": "Cues to hold fixed",
    "labels": "What the labels mean",
    "encoding": "Encoding",
    "label": ROLE_MENUS["correct"],
    **ROLE_MENUS,
    **RARER_ROLE_MENUS,
}
PROBE_MENUS = {
    "layer": "Layer",
    "pool": "Tokens",
    "higher": TABLE_MENUS["higher"],
    "tensor": "Vector",
    "numbering": "Layer numbering",
    "any-model": "A probe of another model",
    "steer": "Steering",
}

_WORD = r"\S*?(?=[.,;]?(?:\s|$))"
_OPTION = re.compile(
    r"(?:(?P<by>,? (?:as in|with|in the form) )|(?P<order>\b(?:[Aa]dd|[Gg]ive) |(?<=: )|(?<=or ))"
    r"|(?P<undo>[Ll]eave out )|(?P<under> as )|)(?<!\S(?=-))"
    rf"--(?:columns (?P<role>\w+)=(?P<column>{_WORD})"
    rf"|(?P<labels>labels)(?: [^=]{{1,20}}=\w+(?:,[^=]{{1,20}}=\w+)*)?(?: or --labels {_WORD})?"
    rf"|(?P<valued>higher|encoding|tensor|numbering(?= input)) (?P<value>{_WORD})"
    r"|(?P<bare>[a-z][a-z-]+)(?: (?:NAME|COLUMN)| for each)?)"
)
_ASIDE = re.compile(r" \(in (Python|a study)[^)]*\)(\. That is only an example[^.]*)?")
# From the start of a clause that holds an option, to the end of its sentence.
_CLAUSE = re.compile(
    r"(?:(?P<start>^|(?<=\.) )|, or |(?<!with): )(?:(?!\. |, or |(?<!with): ).)*?"
    r"(?<!\S)--[a-z].*?(?:\.(?= |$)|$)"
)


def in_words(text: str, menus: Mapping[str, str]) -> str:
    """With each option as one of the `menus`. Advice that no menu can follow is left out."""

    def as_menu(found: re.Match[str]) -> str:
        menu = menus.get(found["role"] or found["labels"] or found["valued"] or found["bare"])
        if menu is None:
            return found[0]
        column, value = found["column"], found["value"]
        if column is not None and column != "NAME":
            value = column or NO_COLUMN
        setting = f"“{menu}”" + (f" to “{value}”" if value else "")
        if found["by"]:
            return f" by setting {setting}"
        if found["under"]:
            return f" under “{menu}”"
        if found["order"] is None and not found["undo"]:
            return f"“{menu}”"
        order = f"reset “{menu}”" if found["undo"] else f"set {setting}"
        return order[0].upper() + order[1:] if found[0][0].isupper() else order

    worded = _OPTION.sub(as_menu, _ASIDE.sub("", text))
    return _CLAUSE.sub(lambda found: "." * (found["start"] is None), worded).strip() or worded


def reworded(section: Section, menus: Mapping[str, str]) -> Section:
    """With all its sentences `in_words`."""
    return replace(
        section,
        sentences=[replace(each, text=in_words(each.text, menus)) for each in section.sentences],
        notices=[each._replace(text=in_words(each.text, menus)) for each in section.notices],
        refusals=[in_words(text, menus) for text in section.refusals],
    )
