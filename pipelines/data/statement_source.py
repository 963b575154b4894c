"""An entry of a study's `statements` list."""

from typing import Literal

from probescope.pipelines.data.data_source import DataSource
from probescope.pipelines.data.records import Label

Role = Literal["statement", "label", "subject", "object", "negated", "messages", "group"]


class StatementSource(DataSource):
    columns: dict[Role, str] | None = None  # the file's name for each role, where it is unusual
    labels: dict[str, Label] | None = None  # what each value in the label column means
