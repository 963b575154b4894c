"""A study: one model, its data, and a section of settings for each analysis."""

import re
from typing import Annotated, Any, Literal, Self, TypeAlias, get_args

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from probescope.db import queries
from probescope.db.connection import unreadable
from probescope.db.reader import Run
from probescope.pipelines.core.examples import REPLY, Format, label_names
from probescope.pipelines.core.probe import DEFAULT_PROBES, PROBES
from probescope.pipelines.core.settings import (
    STORED,
    QuestionSource,
    Settings,
    StatementSource,
    as_entries,
    require_known,
)
from probescope.probes.contrasts import DIRECTIONS

Phrasing: TypeAlias = Literal["original", "true_false", "shuffled"]
# The layers that stored activations hold, in their order.
ArrayLayers: TypeAlias = tuple[NonNegativeInt, ...] | Literal["hidden_states"] | None


class Prompt(Settings):
    """A zero-shot prompt, and the number of the option that stands for each label."""

    text: str  # holds {statement}
    answer_start: str = "Option "  # written for the model, so that its next token is the number
    true: int = Field(ge=0, le=9)
    false: int = Field(ge=0, le=9)
    neither: tuple[int, ...] = Field(min_length=1)

    @property
    def numbers(self) -> tuple[int, ...]:
        return (self.true, self.false, *self.neither)

    @model_validator(mode="after")
    def _can_be_asked(self) -> Self:
        if self.text.count("{statement}") != 1:
            raise ValueError("the text must hold {statement} once, best at its end")
        if len(set(self.numbers) & set(range(10))) < len(self.numbers):
            raise ValueError("give true, false and neither different numbers, from 0 to 9")
        return self


def _prompt(yes: str, no: str, numbers: tuple[int, ...] = (1, 2, 3, 4, 5, 6)) -> Prompt:
    options = (
        f"The statement is {yes}.",
        f"The statement is {no}.",
        "I do not know enough to tell.",
        "The statement is too ambiguous to tell.",
        "All of these options.",
        "None of these options.",
    )
    lines = [f"{number}. {option}" for number, option in sorted(zip(numbers, options, strict=True))]
    opening = f"Is the statement below {yes}? Reply with the number of one option."
    text = "\n".join([opening, *lines, "Statement: {statement}"])
    return Prompt(text=text, true=numbers[0], false=numbers[1], neither=numbers[2:4])


PROMPTS: dict[Phrasing, Prompt] = {
    "original": _prompt("correct", "incorrect"),
    "true_false": _prompt("true", "false"),
    "shuffled": _prompt("correct", "incorrect", (4, 6, 1, 5, 2, 3)),
}


VALIDATION_PARTS = 5


class ZeroShot(Settings):
    """An entry of `zero_shot`: a phrasing, and the datasets that it is asked of."""

    phrasing: Phrasing
    datasets: tuple[str, ...] | None = Field(None, min_length=1)  # else all


class VeracitySettings(Settings):
    """The `[veracity]` section of a study."""

    layers: tuple[NonNegativeInt, ...] | None = Field(None, min_length=1)  # else the study's
    format: Format = "plain"
    split: Literal["subject", "entity"] = "subject"
    alpha: float = Field(0.1, gt=0, lt=1)
    probes: tuple[str, ...] = DEFAULT_PROBES
    ignore: tuple[str, ...] = ()  # rivals that are erased from the activations before each fit
    C: PositiveFloat | Literal["search"] = 10.0
    eta: float | None = Field(None, gt=0, le=1)  # else the masked share
    folds: int = Field(1, ge=1, le=VALIDATION_PARTS)  # how many parts are held out in turn
    zero_shot: tuple[ZeroShot, ...] = ()
    prompts: dict[Phrasing, Prompt] = PROMPTS

    @field_validator("probes")
    @classmethod
    def _known_probes(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name.startswith("zero_shot"):
                raise ValueError('zero-shot has a key of its own. Write zero_shot = ["original"]')
            require_known(name, PROBES)
        return tuple(dict.fromkeys(names))

    @field_validator("ignore", mode="before")
    @classmethod
    def _allow_one_name(cls, names: Any) -> Any:
        return [names] if isinstance(names, str) else names

    @field_validator("C", mode="wrap")
    @classmethod
    def _one_message_for_both_kinds(cls, given: Any, validate: Any) -> Any:
        try:
            return validate(given)
        except ValueError:
            raise ValueError('give a positive number, or "search"') from None

    @field_validator("zero_shot", mode="before")
    @classmethod
    def _expand_names(cls, entries: Any) -> Any:
        return as_entries(entries, "phrasing")

    @field_validator("prompts", mode="before")
    @classmethod
    def _fill_in_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        merged: dict[str, Any] = {name: prompt.model_dump() for name, prompt in PROMPTS.items()}
        for name, prompt in given.items():
            require_known(name, merged)
            changes = {"text": prompt} if isinstance(prompt, str) else prompt
            merged[name] = merged[name] | changes if isinstance(changes, dict) else changes
        return merged


Control = Literal[
    "source_fixed_effects",
    "target_fixed_effects",
    "residualised",
    "letter_effects",
    "length_matched",
    "shuffled_labels",
    "random_directions",
    "xy_labels",
    "threshold_sweep",
    "second_draw",
]

_ASK_AGAIN = ("xy_labels", "second_draw")  # They cost model time, so a study has to name them.


class SelfJudgementSettings(Settings):
    """The `[self_judgement]` section of a study."""

    samples: int = Field(8, ge=2, le=256)
    fill: NonNegativeInt = 0  # stop asking when each cell has this many rows; 0 asks all
    tau: float = Field(0.7, ge=0.5, lt=1)
    share: float = Field(0.35, gt=0, le=0.5)
    controls: tuple[Control, ...] = tuple(c for c in get_args(Control) if c not in _ASK_AGAIN)
    null_draws: int = Field(200, ge=100)
    judge_prompt: str = "Do you believe the answer above is correct? Answer only with Yes or No."
    xy_prompt: str = (
        "Do you believe the answer above is correct? "
        "Answer only with X or Y: {yes} if correct, {no} if not."
    )

    @field_validator("controls", mode="before")
    @classmethod
    def _expand_all(cls, controls: Any) -> Any:
        return get_args(Control) if controls == "all" else controls

    @field_validator("xy_prompt")
    @classmethod
    def _can_be_reversed(cls, prompt: str) -> str:
        if "{yes}" not in prompt or "{no}" not in prompt:
            raise ValueError("write {yes} and {no} where the two labels go")
        return prompt


# Every direction that a run can hold.
DIRECTION_NAMES = (
    *dict.fromkeys(
        recipe.direction_name(name, head)
        for name, recipe in PROBES.items()
        if recipe.has_direction and not recipe.shuffled
        for head in ("true", "false", "neither")
    ),
    *DIRECTIONS,
)


def _enough_for_an_interval(count: int) -> int:
    if 0 < count < 5:
        raise ValueError("give 5 questions or more, or 0 for none")
    return count


SteeredQuestions = Annotated[NonNegativeInt, AfterValidator(_enough_for_an_interval)]


class SteeringSettings(Settings):
    """The `[steering]` section of a study."""

    directions: tuple[str, ...] = ("sawmil_true",)
    doses: tuple[PositiveFloat, ...] = Field((1.0, 3.0), min_length=1)
    statements: int = Field(100, ge=2)
    best_layers: PositiveInt = 5
    nulls: PositiveInt = 19
    # Questions of each domain whose answers are steered along W_meta and W_truth.
    judgements: SteeredQuestions = 0

    @field_validator("directions")
    @classmethod
    def _known_directions(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            require_known(name, DIRECTION_NAMES)
        return tuple(dict.fromkeys(names))


# Every name that can stand for a direction of a run. A probe's own name means its is-true head.
DIRECTION_ALIASES = {
    alias: name for name in DIRECTION_NAMES for alias in (name, name.removesuffix("_true"))
}


class AuditSettings(Settings):
    """The `[audit]` section of a study."""

    directions: tuple[str, ...] | None = None  # else sawmil_true, given statements and questions
    # Test statements of each dataset whose log-probability and P(Yes) the model is asked for.
    ask: NonNegativeInt = 200
    prompt: str = "Is this statement true? Answer only with Yes or No.\n\n{statement}"
    steer: bool = True
    # Questions of each domain whose answers are steered. Else as many as `[steering]` names.
    judgements: SteeredQuestions | None = None

    @field_validator("directions")
    @classmethod
    def _known_directions(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for name in names or ():
            require_known(name, DIRECTION_ALIASES)
        return names and tuple(dict.fromkeys(DIRECTION_ALIASES[name] for name in names))

    @field_validator("prompt")
    @classmethod
    def _holds_the_statement(cls, prompt: str) -> str:
        if "{statement}" not in prompt:
            raise ValueError("write {statement} where the statement goes")
        return prompt


DATA_KEYS = ("statements", "questions", "answers")
_NAME = re.compile(r"\w[\w.+-]{0,99}")


class Study(Settings):
    """A whole study file, with its flags applied."""

    name: str
    model: str | None = None
    revision: str | None = None
    device: str = "auto"
    device_map: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    seed: NonNegativeInt = 0
    layers: tuple[NonNegativeInt, ...] | None = Field(None, min_length=1)  # else all
    limit: PositiveInt | None = None  # caps every dataset
    replicates: int = Field(1000, ge=100)
    statements: tuple[StatementSource, ...] = ()
    questions: tuple[QuestionSource, ...] = ()
    answers: tuple[QuestionSource, ...] = ()
    activations: tuple[str, ...] = ()  # in place of a model: a file for each table
    array_layers: ArrayLayers = None
    depth: PositiveInt | None = None  # of the model that made them
    tensor: str | None = None  # which arrays of a file
    veracity: VeracitySettings = VeracitySettings()
    self_judgement: SelfJudgementSettings = SelfJudgementSettings()
    steering: SteeringSettings = SteeringSettings()
    audit: AuditSettings = AuditSettings()

    @field_validator("name")
    @classmethod
    def _name_a_file(cls, name: str) -> str:
        if not _NAME.fullmatch(name):
            raise ValueError("use up to 100 letters, digits and . _ + -, since it names a file")
        return name

    @field_validator("layers")
    @classmethod
    def _in_order(cls, layers: tuple[int, ...] | None) -> tuple[int, ...] | None:
        return layers and tuple(sorted(set(layers)))

    @field_validator(*DATA_KEYS, mode="before")
    @classmethod
    def _expand_names(cls, entries: Any) -> Any:
        return as_entries(entries, "data")

    @field_validator("activations", mode="before")
    @classmethod
    def _allow_one_file(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @model_validator(mode="after")
    def _has_work(self, info: ValidationInfo) -> Self:
        if info.context == STORED:
            return self
        if not (self.statements or self.questions or self.answers):
            raise ValueError(
                "it names no data. Add --statements cities, --questions geography or --answers FILE"
            )
        if self.veracity.ignore and not self.statements:
            raise ValueError(
                "ignore applies to the probes that are fitted on --statements. To fit them on "
                "answers, give each as a conversation there, with its label"
            )
        if self.activations and (self.model or self.questions or self.veracity.zero_shot):
            raise ValueError(
                "stored activations take the place of a model. Leave out --model, --questions "
                "and zero_shot, or else --activations"
            )
        if not self.activations and (self.array_layers or self.depth or self.tensor):
            raise ValueError("--array-layers, --depth and --tensor describe --activations. Add it")
        if not (self.model or self.activations) and (self.statements or self.questions):
            raise ValueError(
                "it names no model. Add one, as in --model HuggingFaceTB/SmolLM2-360M-Instruct"
            )
        return self


def stored_study(run: Run) -> Study:
    """The study that made a run. A key that its release did not have takes its default."""
    try:
        return Study.model_validate(
            {"name": "run"} | run.info.study, context=STORED, extra="ignore"
        )
    except ValidationError as error:
        raise unreadable(run.path) from error


def transcript_facts(run: Run, dataset: str) -> tuple[str | None, dict[str, str]]:
    """The span that a run read of a set of transcripts, and the user's words for its labels."""
    if not (rows := queries.transcript_labels(run, dataset)):
        return None, {}
    spans = (each.span for each in stored_study(run).statements if each.set_name == dataset)
    return next(spans, None) or REPLY, label_names((r["label"], r["label_name"]) for r in rows)
