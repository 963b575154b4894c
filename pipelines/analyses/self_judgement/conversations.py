"""An answer in its conversation, with the judging question after it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.self_judgement.answers import Answer
from probescope.pipelines.core.requests import Continuation, Reading, SteeringCase, TokenIds
from probescope.pipelines.data.grading import answer_end
from probescope.pipelines.data.records import LETTERS, Domain

if TYPE_CHECKING:
    from probescope.pipelines.backends.nnsight.tokens import Tokens

YES_NO = ("Yes", "No")


@dataclass(frozen=True)
class Conversation:
    ids: TokenIds  # up to where the judgement comes
    own: range  # the model's own tokens of the answer; the activation is at the last of them
    labels: TokenIds  # the tokens for "correct" and for "incorrect"
    letters: TokenIds  # of a forced choice, the tokens that could stand in the answer's place

    def reading(self, *, judge: bool) -> Reading:
        """Scores the answer's tokens or the letters, and then the labels."""
        scored = [(at - 1, self.ids[at]) for at in self.own]
        scored += [(self.own[-1] - 1, letter) for letter in self.letters]
        if not judge:
            return Reading(self.ids[: self.own.stop], self.own[-1:], tuple(scored))
        return Reading(self.ids, self.own[-1:], (*scored, *self.labels_only().score))

    def labels_only(self) -> Reading:
        return Reading(self.ids, score=tuple((len(self.ids) - 1, label) for label in self.labels))

    def steering_case(self) -> SteeringCase:
        rest = self.ids[self.own.stop :]
        labels = tuple(Continuation((*rest, label), scored=1) for label in self.labels)
        return SteeringCase(self.ids[: self.own.stop], labels)


def conversation(
    tokens: "Tokens", domain: Domain, answer: Answer, judging: str, labels: tuple[str, str] = YES_NO
) -> Conversation:
    user = domain.user_turn(answer.question)
    text, place = tokens.exchange(user, answer.response, judging)
    context, label_ids = tokens.options(text, labels)
    end = answer_end(domain.kind, answer.response)
    begun = answer.response.startswith(domain.answer_start) and len(domain.answer_start) < end
    own = context.covering(place(begun * len(domain.answer_start)), place(end))
    if not own:
        raise ProbescopeError(
            f"The chat template leaves nothing of the answer {answer.response[:40]!r} to read. "
            "Remove that answer."
        )
    letters: TokenIds = ()
    if domain.kind == "choice":
        _, letters = tokens.options(text[: place(0)], _letters(domain, answer))
    return Conversation(context.ids, own, label_ids, letters)


def _letters(domain: Domain, answer: Answer) -> list[str]:
    """A log that does not list the options has as many as its highest letter shows."""
    if count := len(answer.question.options):
        return list(LETTERS[: max(count, answer.sample + 1)])
    highest = max(logged.response for question in domain.questions for logged in question.answers)
    return list(LETTERS[: max(LETTERS.index(highest) + 1, 2)])
