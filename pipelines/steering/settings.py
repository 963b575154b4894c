"""The `[steering]` section of a study."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from probescope.pipelines.settings import Settings

DirectionName = Literal[
    "mean_difference",
    "ttpd",
    "supervised_pca",
    "svm_true",
    "svm_false",
    "svm_neither",
    "sawmil_true",
    "sawmil_false",
    "sawmil_neither",
    "logistic_true",
    "logistic_false",
    "logistic_neither",
    "W_mix",
    "W_meta",
    "W_truth",
    "W_oc",
]


class SteeringSettings(Settings):
    directions: tuple[DirectionName, ...] = ("sawmil_true",)
    doses: tuple[PositiveFloat, ...] = Field((1.0, 3.0), min_length=1)
    statements: int = Field(100, ge=2)
    best_layers: PositiveInt = 5
    nulls: PositiveInt = 19
    # Questions of each domain whose answers are steered along W_meta and W_truth.
    judgements: NonNegativeInt = 0
