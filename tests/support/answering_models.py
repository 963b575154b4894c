"""A random model that is made to answer, and studies of it."""

from tiny_models import make_tokenizer, save_tiny_model

from probescope.pipelines.core.progress import Progress
from probescope.pipelines.study import prepare, read_study

TOKENIZER = make_tokenizer()


def token(word):
    return TOKENIZER.encode(word, add_special_tokens=False)[0]


def model_that_says(folder, spread=1.0, **logits):
    """GPT-2, with those words' logits raised by way of the final norm's bias."""
    plain = save_tiny_model(folder, "gpt2")
    plain.transformer.ln_f.weight[0], plain.transformer.ln_f.bias[0] = 0, 1
    head = plain.lm_head.weight
    head[:, 0] = 0
    head[token("Yes"), 1:] *= spread
    head[token("No"), 1:] *= spread
    for word, value in logits.items():
        head[token("</s>" if word == "end" else word), 0] = value
    plain.save_pretrained(folder)
    return plain


def study_of(folder, **given):
    return read_study(None, {"name": "t", "model": str(folder), "replicates": 100} | given)


def context_of(folder, **given):
    return prepare(study_of(folder, **given), folder / "none", Progress())


def write_yes_no_questions(folder, count):
    rows = (f"Is {n} odd?,{'Yes' if n % 2 else 'No'}" for n in range(count))
    (folder / "odd.csv").write_text("\n".join(["question,answer", *rows]))
    return {"data": str(folder / "odd.csv"), "max_new_tokens": 6}
