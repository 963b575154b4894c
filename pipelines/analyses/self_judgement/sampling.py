"""Sampling a block of questions. Until the run is finished, the answers also lie beside its file.

A file is named after all that decides its answers, so no other request finds it.
"""

import gzip
import json
import shutil
import zlib
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

from probescope.errors import ProbescopeError
from probescope.files import digest, drafted
from probescope.pipelines.core.backend import LanguageModel, Response
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.examples import Domain


def responses(context: Context, model: LanguageModel, block: Domain) -> list[list[Response]]:
    """For each question. The model is asked only if the block has no file yet."""
    prompts = [model.tokens.prompt(block.asking(question)) for question in block.questions]
    samples = block.samples or context.study.self_judgement.samples
    request = prompts, samples, block.max_new_tokens, context.study.seed
    # A model without a template never ends its turn.
    single_line = bool(block.answer_start) or (
        block.kind == "name" and not model.tokens.has_template
    )
    key = digest(model.info.model_revision, model.info.dtype, request, single_line)
    file = context.answer_folder and context.answer_folder / f"{key}.json.gz"
    if file:
        with suppress(OSError, EOFError, zlib.error):  # A damaged file is made again.
            stored = json.loads(gzip.decompress(file.read_bytes()) or "[]")
            if len(stored) == len(prompts):
                return [[Response(*each) for each in own] for own in stored]
    sampled = model.sample(*request, f"Answering {block.name}", single_line=single_line)
    if file:
        _keep(sampled, file)
    return sampled


def answer_folder(run_path: Path) -> Path:
    """Where the run at that path keeps its blocks."""
    return run_path.with_suffix(".sampled-answers")


def discard_answers(run_path: Path) -> None:
    """For a finished run, which holds the answers itself."""
    shutil.rmtree(answer_folder(run_path), ignore_errors=True)


def _keep(sampled: list[list[Response]], file: Path) -> None:
    text = json.dumps([list(map(astuple, own)) for own in sampled])
    try:
        file.parent.mkdir(exist_ok=True)
        with drafted(file) as draft:
            draft.write_bytes(gzip.compress(text.encode(), mtime=0))
    except OSError as error:
        raise ProbescopeError(
            f"Could not write to {file.parent}: {error.strerror}. "
            "Free some disk space and repeat the command; finished work is kept."
        ) from error
