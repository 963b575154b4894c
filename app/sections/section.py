"""A sentence of a finding, and where its evidence is."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

MOST_TOLD = 4


@dataclass(frozen=True)
class Sentence:
    text: str
    evidence: Mapping[str, Mapping[str, object]]  # pages by title, with menus as a link names them


def shortened(sentences: Iterable[Sentence], page: str) -> list[Sentence]:
    """`page` has the rest."""
    told = list(sentences)
    left = len(told) - MOST_TOLD
    return [*told[:MOST_TOLD], Sentence(f"And {left} more.", {page: {}})] if left > 0 else told
