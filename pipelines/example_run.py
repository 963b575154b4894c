"""The run that ships in the package. The study beside it says how it is made."""

from pathlib import Path

EXAMPLE_RUN = Path(__file__).resolve().with_name("example") / "example.duckdb"
