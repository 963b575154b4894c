"""Finding a model by name or folder. Its weights load only when something has to run."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig
from transformers.utils import cached_file

from probescope.errors import ProbescopeError
from probescope.pipelines.cache import digest
from probescope.pipelines.model.network import Network
from probescope.pipelines.model.onednn import use_onednn
from probescope.pipelines.model.packing_check import packing_holds
from probescope.pipelines.model.tokens import Tokens

_MODEL_FILES = {".safetensors", ".bin", ".json", ".jinja", ".model", ".txt"}


class Checkpoint:
    def __init__(
        self,
        name: str,
        revision: str | None = None,
        device: str = "auto",
        dtype: str = "auto",
        *,
        device_map: str | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        self.device_map = device_map
        is_folder = Path(name).is_dir()
        self.name = str(Path(name).resolve()) if is_folder else name
        self.device = _choose_device(device)
        self.dtype = _choose_dtype(self.device) if dtype == "auto" else dtype
        with _loading(name):
            if is_folder:
                self.revision = _digest_folder(Path(name))
            else:
                # Pinning the commit keeps weights and tokenizer together if the branch moves.
                self.revision = Path(
                    cached_file(name, "config.json", revision=revision)
                ).parent.name
            self._source: dict[str, Any] = {
                "revision": None if is_folder else self.revision,
                "trust_remote_code": trust_remote_code,
            }
            config = AutoConfig.from_pretrained(name, **self._source)
            tokenizer = AutoTokenizer.from_pretrained(name, **self._source)
        if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or (
            config.is_encoder_decoder or type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
        ):
            raise ProbescopeError(
                f"'{name}' is a {config.model_type} model. Name a causal language model."
            )
        text_config = config.get_text_config()
        self.n_layers: int = text_config.num_hidden_layers
        self.hidden_size: int = text_config.hidden_size
        self.tokens = Tokens(
            tokenizer, self._end_ids(config), getattr(text_config, "max_position_embeddings", None)
        )
        self._network: Network | None = None
        self._lock = threading.Lock()

    @property
    def network(self) -> Network:
        with self._lock:
            if self._network is None:
                self._network = self._load()
            return self._network

    def _load(self) -> Network:
        with _loading(self.name):
            model, report = AutoModelForCausalLM.from_pretrained(
                self.name, dtype=self.dtype, output_loading_info=True, **self._source
            )
        if report["missing_keys"]:
            # transformers would fill them with random numbers.
            raise ProbescopeError(
                f"'{self.name}' lacks the weights of {min(report['missing_keys'])}. "
                "Name a complete causal language model."
            )
        model.to(self.device).eval().requires_grad_(False)
        # In 16 bits a logit near 20 moves in steps of 1/8, which would tie most Yes/No judgements.
        head = model.get_output_embeddings()
        for name, weights in list(head.named_parameters(recurse=False)):
            setattr(head, name, torch.nn.Parameter(weights.float(), requires_grad=False))
        if self.device == "cpu":
            use_onednn(model)
        network = Network(model)
        if not packing_holds(network):
            network.packable_length = 0
        return network

    def _end_ids(self, config: Any) -> list[int]:
        try:
            generation = GenerationConfig.from_pretrained(
                self.name, revision=self._source["revision"]
            )
        except OSError:
            generation = GenerationConfig.from_model_config(config)
        ids = generation.eos_token_id
        return [ids] if isinstance(ids, int) else list(ids or ())


@contextmanager
def _loading(name: str) -> Iterator[None]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().splitlines()[0].split(". ")[0].rstrip(".")
        raise ProbescopeError(
            f"Cannot load the model '{name}' ({cause}). Check the name or folder and your "
            "connection; for a gated model, run `hf auth login`."
        ) from error


def _choose_device(device: str) -> str:
    if device == "auto":
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        return accelerator.type if accelerator else "cpu"
    try:
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError):
        raise ProbescopeError(
            f"The device '{device}' is not available. Use auto, cpu, cuda or mps."
        ) from None
    return device


def _choose_dtype(device: str) -> str:
    native = device.startswith("cuda") and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bfloat16" if native else "float32"


def _digest_folder(folder: Path) -> str:
    """By content: neither a path nor a modification time says which weights a folder holds."""
    digests = {}
    for path in folder.iterdir():
        if path.suffix in _MODEL_FILES and path.is_file() and not path.name.startswith("."):
            with path.open("rb") as file:
                digests[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digest(digests)
