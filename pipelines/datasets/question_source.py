"""An entry of a study's `questions` or `answers` list."""

from pydantic import PositiveInt

from probescope.pipelines.settings import Settings


class QuestionSource(Settings):
    data: str  # a dataset's name, or a file
    name: str | None = None
    limit: PositiveInt | None = None
