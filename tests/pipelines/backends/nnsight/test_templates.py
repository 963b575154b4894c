"""Whatever is asked of a model has the ids that its template gives the whole exchange."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from tiny_models import CHAT_TEMPLATE, make_tokenizer

from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.self_judgement.answers import Answer
from probescope.pipelines.analyses.self_judgement.judging import conversation
from probescope.pipelines.analyses.veracity import zero_shot
from probescope.pipelines.backends.nnsight.tokens import Tokens
from probescope.pipelines.core.examples import Domain, Example, Message, Question, Span
from probescope.pipelines.core.study import Prompt


def template(user, reply, prompt=""):
    return (
        "{{ bos_token }}{% for m in messages %}{% set text = m.content %}"
        f"{{% if m.role == 'user' %}}{{{{ {user} }}}}{{% else %}}{{{{ {reply} }}}}{{% endif %}}"
        f"{{% endfor %}}{{% if add_generation_prompt %}}{{{{ '{prompt}' }}}}{{% endif %}}"
    )


USER, THOUGHT = "'<user>' + text + '</s>'", "<think>\n\n</think>\n\n"
TEMPLATES = {
    "plain": CHAT_TEMPLATE,
    # As Mistral v0.3's, Llama 2's, gpt-oss's, Qwen3's and Falcon's write their turns.
    "space": template("'[INST] ' + text + '[/INST]'", "' ' + text|trim + '</s>'"),
    "spaces": template("'[INST] ' + text|trim + ' [/INST]'", "' ' + text|trim + ' </s>'"),
    "channel": template(USER, "'<bot><final>' + text + '</s>'", "<bot>"),
    "thought": template(
        USER,
        f"'<bot>' + '{THOUGHT}' * loop.last + text.split('</think>')[-1].lstrip() + '</s>'",
        f"<bot>{THOUGHT}",
    ),
    "rewritten": template(
        "'User: ' + text|trim + '\n\n'", "'Bot: ' + text|replace('\n\n', '\n') + '\n\n'", "Bot:"
    ),
}


@pytest.fixture(scope="module", params=[False, True], ids=["byte-pair", "sentencepiece"])
def sentencepiece(request):
    return request.param


@pytest.fixture(scope="module", params=TEMPLATES)
def tokenizer(request, sentencepiece):
    return make_tokenizer(sentencepiece=sentencepiece, template=TEMPLATES[request.param])


@pytest.fixture
def tokens(tokenizer):
    return Tokens(tokenizer, [], None)


def assert_begins(ids, tokenizer, *turns):
    """Returns the rest of the exchange."""
    messages = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(turns)]
    whole = tokenizer.apply_chat_template(messages)["input_ids"]
    assert list(ids) == whole[: len(ids)]
    return tokenizer.decode(whole[len(ids) :]).lstrip(" ")


def judged(tokens, kind, response, options=()):
    question = Question("q", "Which country?", ("A",), options=options)
    domain = Domain("d", kind, (question,), "{question}", "Country:", 8)
    answer = Answer(question, 0, response, correct=True)
    return domain.user_turn(question), conversation(tokens, domain, answer, "Correct?")


@pytest.mark.parametrize(
    "response",
    ["Latvia", "Country: Latvia", "  Latvia \n", "Ice.\n\nLatvia", "<think>Peru</think> Latvia"],
)
def test_judging(tokens, tokenizer, response):
    user, asked = judged(tokens, "name", response)
    for word, label in zip(("Yes", "No"), asked.labels, strict=True):
        assert_begins((*asked.ids, label), tokenizer, user, response, "Correct?", word)
        assert word.startswith(tokenizer.decode([label]).strip() or "a bare space")
    own = tokenizer.decode([asked.ids[at] for at in asked.own]).strip()
    assert own.endswith("Latvia")
    assert own.replace("\n", "") in response.removeprefix("Country:").replace("\n", "")


def test_a_forced_choice_scores_the_letters_that_could_stand_in_its_place(tokens, tokenizer):
    user, asked = judged(tokens, "choice", "A", ("Peru", "Latvia"))
    for letter, token in zip("AB", asked.letters, strict=True):
        ids = (*asked.ids[: asked.own[-1]], token)
        assert letter in tokenizer.decode([token])
        assert_begins(ids, tokenizer, user, letter, "Correct?", "Yes")


@pytest.mark.parametrize(
    ("start", "rest"), [("", "Yes"), ("", "12"), ("Country:", " Latvia"), ("Answer: ", "1")]
)
def test_sampling(tokens, tokenizer, start, rest):
    ids = tokens.encode_prompt(tokens.open_turn("Which?", start))
    assert assert_begins(ids, tokenizer, "Which?", start + rest).startswith(rest.strip())


@pytest.mark.parametrize("start", ["Option ", ""])
def test_zero_shot(tokens, tokenizer, start):
    prompt = Prompt(text="Is it? {statement}", answer_start=start, true=1, false=2, neither=(3,))
    reading = zero_shot._request(SimpleNamespace(tokens=tokens), prompt, "Ice is cold.")
    for number, (_, token) in zip("123", reading.score, strict=True):
        assert tokenizer.decode([token]).strip() == number
        assert_begins((*reading.ids, token), tokenizer, "Is it? Ice is cold.", start + number)


@pytest.mark.parametrize("text", ["Latvia is cold.", "\n In Latvia it is cold. "])
def test_a_chat_statement(tokens, tokenizer, text):
    start = text.index("Latvia")
    encoded = tokens.statement(text, (start, start + 6), "chat")
    assert_begins(encoded.ids, tokenizer, text)
    assert tokenizer.decode([encoded.ids[at] for at in encoded.own]).strip() == text.strip()
    assert tokenizer.decode([encoded.ids[at] for at in encoded.object]).strip() == "Latvia"
    assert encoded.spans[encoded.object[-1]][1] == start + 6


def test_a_span_of_a_longer_conversation(tokens, tokenizer):
    turns = ("Where?", "Peru", "Sure?", "No, Latvia it is.", "Correct?")
    encoded = tokens.example(replace(Example.chat(*turns), spans=(Span(3, 4, 10),)))
    assert_begins(encoded.ids, tokenizer, *turns, "Yes")
    assert tokenizer.decode([encoded.ids[at] for at in encoded.own]).strip() == "Latvia"
    with pytest.raises(ProbescopeError, match="begin with the user"):
        tokens.example(Example((Message("assistant", "Peru"),)))


@pytest.mark.parametrize("last", ["In Latvia.", "\n In Latvia.\n\nYes ", "<think>Hm</think>Latvia"])
def test_a_transcript_has_the_templates_ids_and_none_of_its_markers(tokens, tokenizer, last):
    turns = ("Where?", "Peru", "Sure?", last)
    example = replace(Example.chat(*turns), spans=(Span(1), Span(3)))
    encoded = tokens.example(example)
    assert_begins(encoded.ids, tokenizer, *turns)
    read = "".join(tokenizer.decode([encoded.ids[at] for at in encoded.bag]).split())
    kept = "".join(last.split())
    assert read in (f"Peru{kept}", f"Peru{kept.split('</think>')[-1]}")
