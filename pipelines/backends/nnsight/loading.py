"""Loading configuration, tokenizer and weights, with no pickle and no code that was not allowed.

A run file can name any model, so a model's files are treated as a stranger's.
"""

from typing import Any, TypeGuard

import transformers  # Its classes are named where they are used, since most import torch.

from probescope.errors import ProbescopeError
from probescope.pipelines.backends.nnsight.source import (
    INDEX,
    TOKENIZER_CONFIG,
    WEIGHTS,
    ModelFiles,
    explaining_failures,
)

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def load_config(source: ModelFiles, own_code: bool) -> Any:
    with explaining_failures(source.name):
        config = transformers.AutoConfig.from_pretrained(
            source.name, revision=source.commit, trust_remote_code=own_code
        )
    check_config(source.name, config, own_code)
    return config


def check_config(name: str, config: Any, own_code: bool) -> None:
    masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    text = config.get_text_config()
    sized = all(hasattr(text, key) for key in ("num_hidden_layers", "hidden_size"))
    if not _auto_class(config, own_code) or masked or config.is_encoder_decoder or not sized:
        raise ProbescopeError(
            f"'{name}' is a {config.model_type} model. Name a causal language model."
        )
    # Quantisers import plug-ins and fetch kernels, and one that is unknown is passed over.
    parts = (config, config.get_text_config(decoder=True))
    if any(getattr(part, "quantization_config", None) is not None for part in parts):
        raise ProbescopeError(
            f"'{name}' is quantised, which is not supported. Use the unquantised model, "
            "with --device-map auto if one GPU is too small for it."
        )


def load_tokenizer(source: ModelFiles, config: Any, own_code: bool) -> Any:
    from transformers.models.auto.tokenization_auto import tokenizer_class_from_name

    declared = source.settings(TOKENIZER_CONFIG).get("tokenizer_class")
    with explaining_failures(source.name):
        # transformers loads the folder with whichever of its classes is named, even a model's.
        for name in filter(None, (declared, getattr(config, "tokenizer_class", None))):
            for named in map(tokenizer_class_from_name, {name, name.removesuffix("Fast")}):
                if named is not None and not _is_tokenizer(named):
                    raise ProbescopeError(
                        f"'{source.name}' gives {name} as its tokenizer_class. Name a tokenizer."
                    )
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            source.name, config=config, revision=source.commit, trust_remote_code=own_code
        )
    # Without its files, transformers makes a tokenizer of special tokens alone.
    if not getattr(tokenizer, "is_fast", False) or not tokenizer.tokenize("a"):
        raise ProbescopeError(
            f"'{source.name}' has no tokenizer that says where in a text each token lies. "
            "Save a tokenizer.json beside the weights."
        )
    return tokenizer


def tokenizer_class(tokenizer: Any) -> str | None:
    """Its name for `reload_tokenizer`, if it is one of transformers' own."""
    name = type(tokenizer).__name__
    return name if getattr(transformers, name, None) is type(tokenizer) else None


def reload_tokenizer(source: ModelFiles, class_name: str) -> Any:
    """As `load_tokenizer` loaded it before. Choosing the class is what imports torch."""
    with explaining_failures(source.name):
        if not _is_tokenizer(named := getattr(transformers, class_name, None)):
            raise TypeError(f"{class_name} is not a tokenizer")
        return named.from_pretrained(
            source.name,
            revision=source.commit,
            trust_remote_code=False,
            local_files_only=source.has_plain_tokenizer(),
        )


def load_end_ids(source: ModelFiles, config: Any) -> list[int]:
    with explaining_failures(source.name):
        if source.file("generation_config.json"):
            generation = transformers.GenerationConfig.from_pretrained(
                source.name, revision=source.commit
            )
        else:
            generation = transformers.GenerationConfig.from_model_config(config)
    ids = generation.eos_token_id
    return [ids] if isinstance(ids, int) else list(ids or ())


def load_weights(source: ModelFiles, config: Any, dtype: str, own_code: bool) -> Any:
    """On the CPU."""
    _require_safetensors(source, config)
    asked = config._attn_implementation
    with explaining_failures(source.name):
        model, report = _auto_class(config, own_code).from_pretrained(
            source.name,
            revision=source.commit,
            trust_remote_code=own_code,
            dtype=dtype,
            output_loading_info=True,
            use_safetensors=True,
            # Each of these three would otherwise download kernels from the Hub, and import them.
            use_kernels=False,
            attn_implementation="eager" if asked == "eager" else None,
            experts_implementation=None,
        )
    if report["missing_keys"]:
        # transformers would fill them with random numbers.
        raise ProbescopeError(
            f"'{source.name}' lacks the weights of {min(report['missing_keys'])}. "
            "Name a complete causal language model."
        )
    return model


def _auto_class(config: Any, own_code: bool) -> Any:
    """A language model that also takes images is loaded whole, and given text alone."""
    if type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or (
        own_code and "AutoModelForCausalLM" in getattr(config, "auto_map", ())
    ):
        return transformers.AutoModelForCausalLM
    wraps = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    return transformers.AutoModelForImageTextToText if wraps else None


def _require_safetensors(source: ModelFiles, config: Any) -> None:
    """`use_safetensors` alone lets an index or `transformers_weights` point to a pickle."""
    named = getattr(config, "transformers_weights", None)
    files = [named or getattr(source.first_of(WEIGHTS, INDEX), "name", "")]
    if str(files[0]).endswith(".safetensors.index.json"):
        with explaining_failures(source.name):
            files = list(source.settings(files[0])["weight_map"].values())
    if not all(str(file).endswith(".safetensors") for file in files):
        raise ProbescopeError(
            f"'{source.name}' has no safetensors weights, and a pickle such as pytorch_model.bin "
            "is never loaded. Name a revision that has them or, if you trust the model, load it "
            "with transformers and call save_pretrained on it and its tokenizer."
        )


def _is_tokenizer(named: object) -> TypeGuard[Any]:
    return isinstance(named, type) and issubclass(named, transformers.PreTrainedTokenizerBase)
