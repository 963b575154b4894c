from dataclasses import replace

import pytest
from tiny_models import CHAT_TEMPLATE, make_tokenizer

from probescope import ProbescopeError
from probescope.pipelines.backends.nnsight.tokens import Tokens
from probescope.pipelines.core.examples import Example, Span

RIGA = "The city of Riga is located in Latvia."
LATVIA = (RIGA.index("Latvia"), len(RIGA) - 1)


def tokens_for(max_length=None, **options):
    tokenizer = make_tokenizer(**options)
    return Tokens(tokenizer, [], max_length), tokenizer


@pytest.mark.parametrize("format", ["plain", "chat"])
def test_one_bos_and_a_bag_of_the_statements_own_tokens(format):
    tokens, tokenizer = tokens_for()
    encoded = tokens.statement(RIGA, LATVIA, format)
    assert encoded.ids.count(tokenizer.bos_token_id) == 1
    assert tokenizer.decode([encoded.ids[at] for at in encoded.bag]) == RIGA
    assert tokenizer.decode([encoded.ids[at] for at in encoded.object]) == " Latvia"
    masked = [encoded.ids[at] for at, on in zip(encoded.bag, encoded.mask, strict=True) if on]
    assert tokenizer.decode(masked) == " Latvia."


def test_without_a_bos_the_first_token_is_left_out_of_the_bag():
    tokens, tokenizer = tokens_for(adds_bos=False)
    encoded = tokens.statement(RIGA)
    assert tokenizer.bos_token_id not in encoded.ids
    assert (encoded.own.start, encoded.bag.start) == (0, 1)
    assert encoded.mask == [False] * (len(encoded.bag) - 2) + [True, True]


def test_a_special_token_typed_in_a_statement_stays_text():
    tokens, tokenizer = tokens_for()
    assert tokenizer.eos_token_id not in tokens.statement("Write </s> to end.").ids


@pytest.mark.parametrize("template", [CHAT_TEMPLATE, None])
@pytest.mark.parametrize("sentencepiece", [False, True])
@pytest.mark.parametrize("words", [("Yes", "No"), ("1", "2", "3")])
def test_options_are_distinct_tokens_and_never_a_bare_space(template, sentencepiece, words):
    tokens, tokenizer = tokens_for(sentencepiece=sentencepiece, template=template)
    context, ids = tokens.options(tokens.open_turn("Is it?"), words)
    assert len(set(ids)) == len(words)
    assert context.ids.count(tokenizer.bos_token_id) == 1
    for word, token in zip(words, ids, strict=True):
        piece = tokenizer.decode([token]).strip()
        assert piece and word.startswith(piece)


@pytest.mark.parametrize("today", ["strftime_now('%Y-%m-%d')", "strftime_now('%Y-' ~ '%m-%d')"])
def test_a_template_gets_a_fixed_date(today):
    tokens, tokenizer = tokens_for(template="{{ " + today + " }}" + CHAT_TEMPLATE)
    assert tokens.open_turn("Hi").startswith("2024-07-26")
    hello = [{"role": "user", "content": "Hi"}]
    assert not tokenizer.apply_chat_template(hello, tokenize=False).startswith("2024-07-26")


@pytest.mark.parametrize(
    "ending",
    [
        "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}",
        "{{ '<think>\\n\\n</think>\\n\\n' if thinking is false else 'Let me see.' }}",
        "{{ '<think>\\n' }}",
        "<think>",
    ],
)
def test_every_reply_begins_after_an_empty_thought(ending):
    tokens, _ = tokens_for(template=CHAT_TEMPLATE + ending)
    reply = "</s><assistant><think>\n\n</think>\n\n"
    assert tokens.open_turn("Why <think>", "A.") == f"<s><user>Why <think>{reply}A."
    text = tokens.prompt(Example.chat("Q?", "A.", "Sure?"))
    assert text == f"<s><user>Q?</s><assistant>A.</s><user>Sure?{reply}"


@pytest.mark.parametrize(
    "template", ["{{ raise_exception('Begin with a system turn') }}", "{{ messages[-1].content }}"]
)
def test_a_template_that_cannot_hold_the_conversation_is_refused(template):
    with pytest.raises(ProbescopeError, match=r"chat_template\.jinja"):
        tokens_for(template=template)[0].example(
            replace(Example.chat("Q?", "A.", "Sure?"), spans=(Span(1),))
        )


def test_a_text_too_long_for_the_model_is_refused_not_cut():
    tokens, _ = tokens_for(max_length=20)
    with pytest.raises(ProbescopeError, match="the model takes 20"):
        tokens.statement(RIGA * 3)
