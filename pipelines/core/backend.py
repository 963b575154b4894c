"""Where activations come from: any `Backend`, or a `LanguageModel`, which can do more."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias, runtime_checkable

from probescope.db.reader import ArrayOrigin
from probescope.errors import ProbescopeError
from probescope.pipelines.core.examples import Example, Span
from probescope.probes.arrays import Bools, Floats
from probescope.probes.bags import Bags

TokenIds: TypeAlias = tuple[int, ...]

IN_MEMORY = "memory-"  # begins the revision of a loaded model that no files are known to hold


@dataclass(frozen=True)
class BackendInfo:
    """What made a backend's activations. The fields are columns of a run's `run_info`."""

    model: str
    model_revision: str  # changes whenever the activations would
    dtype: str = "float32"
    arithmetic: str | None = None
    model_type: str | None = None
    device: str | None = None
    arrays: ArrayOrigin | None = None  # if they were made elsewhere


class Activations(Protocol):
    """Of some examples, to be fetched a layer at a time. It must pickle, to reach a worker."""

    def bags(self, layer: int) -> Bags:
        """A bag of token vectors for each example, in order."""


class Backend(Protocol):
    """A source of activations. It is all that fitting and testing probes needs."""

    @property
    def n_layers(self) -> int: ...

    @property
    def hidden_size(self) -> int: ...

    @property
    def info(self) -> BackendInfo: ...

    def masks(self, examples: Sequence[Example]) -> list[Bools]:
        """For each token of each example's bag, whether the label can show there.

        It is quick, and refuses an example that cannot be read.
        """

    def activations(
        self, examples: Sequence[Example], layers: Sequence[int], title: str
    ) -> Activations:
        """Read the examples' spans at those layers. `title` names the work in a progress bar."""


def check_layers(backend: Backend, layers: Sequence[int]) -> None:
    """Refuse a layer that the backend lacks."""
    if outside := [layer for layer in layers if not 0 <= layer < backend.n_layers]:
        raise ProbescopeError(
            f"The model has no layer {outside[0]}. Choose from 0 to {backend.n_layers - 1}."
        )


@dataclass(frozen=True)
class TokenRequest:
    """One text, and what to take from the pass over it."""

    ids: TokenIds
    keep: range | tuple[int, ...] = range(0)  # the positions whose activations are wanted
    score: tuple[tuple[int, int], ...] = ()  # (position, token): log P(token comes after position)

    @classmethod
    def of_next(cls, ids: TokenIds, tokens: TokenIds) -> "TokenRequest":
        """Scores each of `tokens` as the one that follows `ids`."""
        return cls(ids, score=tuple((len(ids) - 1, token) for token in tokens))


@dataclass(frozen=True)
class Response:
    """A sampled reply."""

    text: str  # what the model added to the prompt, without the end of its turn
    finished: bool  # False when the token limit cut it off


@dataclass(frozen=True)
class Continuation:
    """Tokens that may follow a steered prefix."""

    ids: TokenIds
    scored: int  # how many of the last ids count toward the log-probability


@dataclass(frozen=True)
class SteeringCase:
    """A vector is added at the last token of `prefix`; then each continuation is scored."""

    prefix: TokenIds
    continuations: tuple[Continuation, ...]  # equally many in all the cases of a request


@dataclass(frozen=True)
class Steered:
    """What came of steering some cases."""

    baseline: Floats  # (cases, continuations): log-probabilities with no steering
    log_probs: Floats  # (vectors, cases, continuations)
    # (vectors, cases): KL(unsteered || steered) of the distribution that predicts the first
    # continuation's first scored token, with that token left out
    divergence: Floats


class TokenResults(Activations, Protocol):
    """What came of some `TokenRequest`s. A bag holds a request's kept positions."""

    @property
    def log_probs(self) -> list[Floats]:
        """For each request, of its scored pairs."""


@dataclass(frozen=True)
class Encoded:
    """A text as tokens."""

    ids: TokenIds
    spans: tuple[tuple[int, int], ...]  # each token's characters in the text

    def covering(self, start: int, end: int) -> range:
        """The positions of the tokens that overlap the characters `start` to `end - 1`."""
        inside = [at for at, (a, b) in enumerate(self.spans) if a < end and b > start]
        return range(inside[0], inside[-1] + 1) if inside else range(0)


@dataclass(frozen=True)
class EncodedExample(Encoded):
    """Spans count from the example's first character, so a template's are negative."""

    own: range  # the example's tokens, without BOS or template
    object: range | None

    @property
    def bag(self) -> range | tuple[int, ...]:
        """Position 0 is an attention sink, with values hundreds of times the others'."""
        return range(max(self.own.start, 1), self.own.stop)

    @property
    def mask(self) -> list[bool]:
        """For each token of the bag, whether the example's truth can show there."""
        start = self.object.start if self.object else self.own.stop - 2
        return [position >= start for position in self.bag]


@dataclass(frozen=True)
class EncodedTranscript(EncodedExample):
    """`own` runs from the first token read to the last. No `spans` are kept of a long context."""

    read: dict[int, Span]  # by position: the characters of each token that is read

    @property
    def bag(self) -> tuple[int, ...]:
        return tuple(position for position in self.read if position)

    @property
    def mask(self) -> list[bool]:
        """With no object, a lie can show anywhere in the span."""
        return [not self.object or position >= self.object.start for position in self.bag]


@dataclass(frozen=True)
class EncodedJudging:
    """An answer in its conversation, which ends by asking the model to judge it."""

    ids: TokenIds  # up to where the judgement comes
    own: range  # the model's own tokens of the answer; the activation is at the last of them
    labels: TokenIds  # the tokens for "correct" and for "incorrect"
    letters: TokenIds  # of a forced choice, the tokens that could stand in the answer's place

    def request(self, *, judge: bool) -> TokenRequest:
        """Scores the answer's tokens or the letters, and then the labels."""
        scored = [(at - 1, self.ids[at]) for at in self.own]
        scored += [(self.own[-1] - 1, letter) for letter in self.letters]
        if not judge:
            return TokenRequest(self.ids[: self.own.stop], self.own[-1:], tuple(scored))
        return TokenRequest(self.ids, self.own[-1:], (*scored, *self.labels_only().score))

    def labels_only(self) -> TokenRequest:
        return TokenRequest.of_next(self.ids, self.labels)

    def steering_case(self) -> SteeringCase:
        rest = self.ids[self.own.stop :]
        labels = tuple(Continuation((*rest, label), scored=1) for label in self.labels)
        return SteeringCase(self.ids[: self.own.stop], labels)


class Tokenizer(Protocol):
    """Puts examples into a language model's own chat template and tokens."""

    has_template: bool

    @property
    def ordinary_ids(self) -> list[int]:
        """The vocabulary without special and added tokens."""

    def example(self, example: Example) -> EncodedExample:
        """Its tokens, as far as the end of its span."""

    def omitted(self, example: Example) -> set[str]:
        """What of a transcript the chat template drops altogether, such as "a tool call"."""

    def prompt(self, example: Example) -> str:
        """The conversation with the assistant's reply left open.

        A last reply is its start, except in a transcript, whose turns are all finished.
        """

    def encode_prompt(self, conversation: str) -> TokenIds:
        """Encode what `prompt` gave. Refuses one that is too long for the model."""

    def choice(self, example: Example, words: Sequence[str]) -> TokenRequest:
        """Scores each word as what the assistant writes next."""

    def judging(
        self, example: Example, labels: Sequence[str], letters: Sequence[str] = ()
    ) -> EncodedJudging:
        """The span is the answer, and the last message asks for one of `labels`."""


@runtime_checkable
class LanguageModel(Backend, Protocol):
    """A backend that can also score tokens, sample, and be steered."""

    @property
    def tokens(self) -> Tokenizer: ...

    def read(
        self, requests: Sequence[TokenRequest], layers: Sequence[int], title: str
    ) -> TokenResults:
        """Activations at those layers and log-probabilities, from one pass."""

    def sample(
        self,
        prompts: Sequence[str],
        samples: int,
        max_new_tokens: int,
        seed: int,
        title: str,
        *,
        single_line: bool = False,
    ) -> list[list[Response]]:
        """Continue each of `Tokenizer.prompt`'s texts, every sample from its own random stream.

        With `single_line`, a line break ends a response as the end of the turn does.
        """

    def steer(
        self, cases: Sequence[SteeringCase], layer: int, vectors: Floats, title: str
    ) -> Steered:
        """Add each of `vectors` (vectors, hidden size) in turn to block `layer`'s output."""
