"""Faster forms of a model's own operations, equal to them up to rounding."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import MethodType
from typing import Any

import torch
from torch import nn

from trainers.models import esm, linear, llama
from trainers.models.trust import own_roles

_FUSED: dict[str, Callable[..., Any]] = {
    "transformers.models.esm.modeling_esm.EsmIntermediate": esm.intermediate,
    "transformers.models.esm.modeling_esm.EsmSelfAttention": esm.attention,
    "transformers.models.llama.modeling_llama.LlamaRMSNorm": llama.norm,
    "transformers.models.llama.modeling_llama.LlamaMLP": llama.mlp,
    "torch.nn.modules.linear.Linear": linear.forward,
}


def use_fused_kernels(network: nn.Module) -> None:
    for module in network.modules():
        if fused := _FUSED.get(f"{type(module).__module__}.{type(module).__name__}"):
            module.forward = MethodType(fused, module)


@contextmanager
def first_position_only(trunk: Any) -> Iterator[None]:
    """The last block computes only [CLS], beside its attention. That spares most of it."""
    if own_roles(trunk.config) or trunk.config.model_type not in ("esm", "bert", "roberta", "xlm-roberta"):
        yield
        return
    output = trunk.encoder.layer[-1].attention.output
    with output.register_forward_pre_hook(lambda _, inputs: tuple(part[:, :1] for part in inputs)):
        yield


class _CrossEntropyInPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        shifted = logits.detach().sub_(logits.amax(-1, keepdim=True))
        chosen = shifted.gather(1, tokens[:, None])
        totals = shifted.exp_().sum(-1, keepdim=True)
        ctx.save_for_backward(shifted, totals, tokens)
        return (totals.log() - chosen)[:, 0]

    @staticmethod
    def backward(ctx: Any, *outer: torch.Tensor) -> tuple[torch.Tensor, None]:
        exponentials, totals, tokens = ctx.saved_tensors
        scale = outer[0][:, None]
        return exponentials.mul_(scale / totals).scatter_add_(1, tokens[:, None], -scale), None


def cross_entropy_in_place(logits: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """Each row's loss. It overwrites the logits, where torch would make three more tensors that size."""
    return _CrossEntropyInPlace.apply(logits, tokens)


@cache
def compiled_cross_entropy() -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    """Each row's loss, from bf16 logits that become fp32 only inside the kernel."""

    def cross_entropy(logits: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        return logits.float().logsumexp(-1) - (
            logits.float() * (torch.arange(logits.shape[1], device=logits.device) == tokens[:, None])
        ).sum(-1)

    return torch.compile(cross_entropy)
