"""The zero-shot prompts. The statement comes last, so that the model reads the options once."""

from typing import Literal, Self, TypeAlias

from pydantic import Field, model_validator

from probescope.pipelines.core.settings import Settings

Phrasing: TypeAlias = Literal["original", "true_false", "shuffled"]


class Prompt(Settings):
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
