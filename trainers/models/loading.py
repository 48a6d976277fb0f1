"""Loads Hugging Face networks and tokenizers. transformers takes seconds to import, so it comes late."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from safetensors import SafetensorError

from trainers.errors import InputError
from trainers.models.kernels import use_fused_kernels
from trainers.models.trust import CODE, opt_in, own_classes, own_roles, runs_own_code, trusts
from trainers.storage import Location

MLP = "holdover_mlp"
# Like RoBERTa, these number their positions from the padding index on.
_COUNT_FROM_PADDING = ("esm", "mpnet", "camembert", "longformer", "xmod", "data2vec-text", "ibert", "luke")


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hides progress bars and load reports; what matters in them is raised as an error instead."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@contextmanager
def _loading(what: str, folder: Path) -> Iterator[None]:
    try:
        with quiet_transformers():
            yield
    except InputError:
        raise
    except (OSError, ValueError, TypeError, AttributeError, ImportError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise _refusal(folder, f"Cannot load the {what} in {folder}: {reason}") from error


def _refusal(folder: Path, problem: str) -> InputError:
    """Where a model's own code was left out, that is the likely cause of any problem."""
    if not trusts(CODE) and (classes := own_classes(Location(folder))):
        problem = (
            f"The model in {folder} does not load without code of its own ({classes[0]}), which would run "
            f"with your rights. If you have read it and trust it, set {opt_in(CODE)}."
        )
    return InputError(problem)


def is_causal(config: Any) -> bool:
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    own = own_roles(config)
    masked = config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES or "AutoModelForMaskedLM" in own
    return not masked or getattr(config, "is_decoder", False)


def network_class(config: Any) -> Any:
    from transformers import AutoModelForCausalLM, AutoModelForMaskedLM

    if config.model_type == MLP:
        from trainers.models.mlp import Mlp

        return Mlp
    auto = AutoModelForCausalLM if is_causal(config) else AutoModelForMaskedLM
    # Without an answer, transformers would ask on the terminal.
    answer: dict[str, Any] = {"trust_remote_code": trusts(CODE) and bool(own_roles(config))}
    return SimpleNamespace(
        from_config=partial(auto.from_config, **answer),
        from_pretrained=partial(auto.from_pretrained, **answer),
    )


def max_tokens(config: Any, tokenizer: Any) -> int:
    """The longest input that the model takes, special tokens included."""
    positions = getattr(config.get_text_config(), "max_position_embeddings", None) or 2**31
    if config.model_type in _COUNT_FROM_PADDING or "roberta" in config.model_type:
        positions -= config.pad_token_id + 1
    return int(min(positions, tokenizer.model_max_length))


def load_config(folder: Path) -> Any:
    from transformers import AutoConfig

    with _loading("config", folder):
        if json.loads((folder / "config.json").read_bytes()).get("model_type") == MLP:
            from trainers.models.mlp import MlpConfig

            return MlpConfig.from_pretrained(folder)
        own_code = runs_own_code(Location(folder))
        config = AutoConfig.from_pretrained(folder, trust_remote_code=own_code)
    vars(config).pop("transformers_weights", None)  # It can name a pickle to read in place of the weights.
    if not own_code:
        vars(config).pop("auto_map", None)  # A saved copy must not name code that it was not trained with.
        if "/" in str(config._attn_implementation):  # A kernel on the hub, which transformers would run.
            config._attn_implementation = None
    return config


def load_tokenizer(folder: Path) -> Any:
    from transformers import AutoTokenizer

    with _loading("tokenizer", folder):
        own_code = runs_own_code(Location(folder))
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=own_code)
    if not own_code:
        tokenizer.init_kwargs.pop("auto_map", None)
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # What transformers makes up from no files.
        raise _refusal(folder, f"{folder} has no tokenizer. Save one there with `tokenizer.save_pretrained`.")
    return tokenizer


def load_network(folder: Path, dropout: float | None = None, dtype: torch.dtype | str = torch.float32) -> Any:
    """The language model, or its bare trunk if the files hold no LM head: no weight is ever made up."""
    config = load_config(folder)
    if (folder / "adapter_config.json").exists() and not (folder / "adapter_model.safetensors").exists():
        raise InputError(
            f"{folder} has an adapter without safetensors weights. Merge it into the model, or remove "
            "adapter_config.json."
        )
    if dropout is not None:
        text = config.get_text_config()
        for key, rate in text.to_dict().items():
            if ("dropout" in key or key.endswith("pdrop")) and type(rate) in (int, float):
                setattr(text, key, float(dropout))
    with _loading("weights", folder):
        network, report = network_class(config).from_pretrained(
            folder,
            config=config,
            dtype=dtype,
            use_safetensors=True,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    missing = {key for key in report["missing_keys"] if ".contact_head." not in key}
    broken = {key for key in missing if key.startswith(f"{network.base_model_prefix}.")}
    if broken := broken | {key for key, *_ in report["mismatched_keys"]}:
        raise _refusal(
            folder,
            f"The weights in {folder} do not fit its config: {len(broken)} are missing or have another "
            f"shape, such as {min(broken)}. Save or download the model again.",
        )
    if not own_roles(config):  # Its modules may have the usual names, and compute something else.
        use_fused_kernels(network)
    return network.base_model if missing else network
