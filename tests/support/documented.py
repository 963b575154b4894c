"""The code that a page of the manual shows."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def text_of(page, section=None):
    """A whole page, or what stands under one of its second-level headings."""
    text = (DOCS / page).read_text(encoding="utf-8")
    return text.split(f"\n## {section}\n")[1].partition("\n## ")[0] if section else text


def code_blocks(page, language="python", section=None):
    text = text_of(page, section)
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
