"""Everything between a study and its run file, and the live services."""

from pathlib import Path

# The run that ships in the package. The study beside it says how it is made.
EXAMPLE_RUN = Path(__file__).resolve().with_name("example") / "example.duckdb"
# A copy of examples/scores.csv, which the Audit page offers.
EXAMPLE_SCORES = EXAMPLE_RUN.with_suffix(".csv")
