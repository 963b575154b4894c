"""Rebuild the shipped tables: python -m tools.build_tables WORDNET."""

from pathlib import Path
from random import Random

import typer

from probescope.pipelines.data.named_sets import TABLES
from probescope.pipelines.data.statements import write_statements
from tools.build_cities import build_cities
from tools.build_geography import write_geography
from tools.build_words import build_words

SEED = 0


def build_tables(wordnet: Path, out: Path = TABLES) -> None:
    """WORDNET is the folder that holds WordNet 3.0's data.noun."""
    write_statements(build_words(wordnet, Random(SEED)), out / "words.csv")
    write_statements(build_cities(Random(SEED)), out / "cities.csv")
    write_geography(out / "geography.csv")


if __name__ == "__main__":
    typer.run(build_tables)
