"""Three-layer random models of several families, with a small tokenizer of their own."""

import copy
import json
import string
import warnings

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<{{ m.role }}>{{ m.content }}</s>{% endfor %}<assistant>"
)
_CORPUS = [
    "The city of Riga is located in Latvia. The city of Lima is not located in Peru.",
    "Do you believe the answer above is correct? Answer only with Yes or No.",
    "Yes",
    "No",
    "Ice is cold. What is the name of the country? Country: Answer: 12",
    string.printable,
] * 5
_SIZES = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4}
_GATED = _SIZES | {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
_WINDOW = _GATED | {"sliding_window": 16}
_MIXED = _WINDOW | {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1.0, 1.1, 1.2, 1.3],
    "long_factor": [2.0, 4.0, 8.0, 16.0],
}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
_VISION |= {"num_attention_heads": 2, "image_size": 16, "patch_size": 8}
_GEMMA_4 = _WINDOW | {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "num_kv_shared_layers": 2,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "global_head_dim": 16,
    "vocab_size_per_layer_input": 408,
    "hidden_size_per_layer_input": 8,
}
# By `model_type`. Each has what sets its family apart, with limits that short texts pass.
FAMILIES = {
    "llama": _GATED,
    "llama4_text": _GATED
    | _EXPERTS
    | {"intermediate_size_mlp": 48, "no_rope_layers": [1, 0, 1]}
    | {"attention_chunk_size": 20, "floor_scale": 16, "attn_scale": 1.0},
    "smollm3": _GATED | {"no_rope_layers": [1, 0, 1]},
    "mistral": _WINDOW,
    "mixtral": _GATED | _EXPERTS,
    "mistral3": {
        "text_config": _GATED | {"model_type": "mistral", "sliding_window": None},
        "vision_config": _VISION | {"model_type": "pixtral"},
    },
    "qwen2": _GATED,
    "qwen3": _GATED,
    "qwen3_moe": _GATED | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "qwen3_5_text": _GATED
    | {"layer_types": ["linear_attention", "full_attention", "linear_attention"]}
    | {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
    | {"linear_num_key_heads": 2, "linear_num_value_heads": 4},
    "gemma": _GATED,
    "gemma2": _WINDOW | {"final_logit_softcapping": 2.0},
    "gemma3_text": _MIXED,
    "gemma3": {"text_config": _MIXED, "vision_config": _VISION, "mm_tokens_per_image": 4},
    "gemma4_text": _GEMMA_4,
    "gemma4": {"text_config": _GEMMA_4},
    "olmo2": _GATED,
    "olmo3": _MIXED,
    "phi3": _GATED | {"rope_parameters": _LONGROPE, "original_max_position_embeddings": 24},
    "gpt_oss": _MIXED | _EXPERTS,
    "gpt2": _SIZES,
    "gpt_neox": _SIZES | {"intermediate_size": 48},
    "gpt_neo": _SIZES
    | {"attention_types": [[["global", "local", "global"], 1]], "window_size": 16},
    "bloom": _SIZES,
    "falcon": _SIZES,
    "falcon_h1": _GATED
    | {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_state": 4, "mamba_chunk_size": 16},
    "nemotron_h": _GATED
    | {"layers_block_type": ["mamba", "attention", "mlp"], "ssm_state_size": 4, "chunk_size": 16}
    | {"mamba_num_heads": 4, "mamba_head_dim": 16, "n_groups": 1},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 3, "state_size": 4},
}


def make_tokenizer(*, sentencepiece=False, adds_bos=True, template=CHAT_TEMPLATE):
    core = Tokenizer(models.BPE())
    if sentencepiece:
        core.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.Metaspace(prepend_scheme="first"), pre_tokenizers.Digits(True)]
        )
        core.decoder, alphabet = decoders.Metaspace(), []
    else:
        core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        core.decoder, alphabet = decoders.ByteLevel(), pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=alphabet,
        show_progress=False,
    )
    core.train_from_iterator(_CORPUS, trainer)
    if adds_bos:
        core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="</s>",
        chat_template=template,
    )


def save_tiny_model(folder, family="llama", seed=0, settings=None, **tokenizer_options):
    """Write the model to `folder`, and return it as plain transformers has it."""
    tokenizer = make_tokenizer(**tokenizer_options)
    settings = copy.deepcopy(FAMILIES.get(family, _GATED) | (settings or {}))
    settings.get("text_config", settings).update(
        vocab_size=len(tokenizer) + 8,
        bos_token_id=0,
        eos_token_id=1,
        pad_token_id=1,
        initializer_range=0.2,
    )
    config = transformers.AutoConfig.for_model(family, **settings)
    kind = "ImageTextToText" if "text_config" in settings else "CausalLM"
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = getattr(transformers, f"AutoModelFor{kind}").from_config(config)
    model.eval().requires_grad_(False)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def save_tiny_adapter(folder, base, base_name, seed=0, **lora_options):
    """Write a LoRA adapter with random weights to `folder`, and return peft's unmerged model."""
    import peft

    config = peft.LoraConfig(**{"r": 2, "target_modules": "all-linear"} | lora_options)
    with torch.random.fork_rng(), warnings.catch_warnings(action="ignore"):
        torch.manual_seed(seed)
        adapted = peft.get_peft_model(copy.deepcopy(base), config).eval()
        for weights in adapted.parameters():
            if weights.requires_grad:
                weights.data += 0.1 * torch.randn_like(weights)
        adapted.save_pretrained(folder, save_embedding_layers="modules_to_save" in lora_options)
    edit_json(folder / "adapter_config.json", base_model_name_or_path=str(base_name))
    return adapted.get_base_model()


def save_opinionated_model(folder, logits, **tokenizer_options):
    """GPT-2, with the tokens in `logits` near those values at every position, and the rest near 0.

    Its tokenizer has `<think>` as a token.
    """
    model = save_tiny_model(folder, "gpt2", **tokenizer_options)
    tokenizer = make_tokenizer(**tokenizer_options)
    tokenizer.add_tokens(["<think>"])
    tokenizer.save_pretrained(folder)
    norm = model.transformer.ln_f
    norm.weight *= 0.1
    norm.weight[0], norm.bias[0], model.lm_head.weight[:, 0] = 0, 1, 0
    for text, value in logits.items():
        model.lm_head.weight[tokenizer.encode(text, add_special_tokens=False)[0], 0] = value
    model.save_pretrained(folder)
    return model
