"""Linear layers through oneDNN on AMD processors with AVX-512. There, torch's MKL is slower."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import nn

ONEDNN_IS_FASTER = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
)
FEWEST_PRODUCTS = 1 << 22  # Below this, a call to oneDNN costs more than it saves.
_ROWS_ADDED_AT_ONCE = 2048

if ONEDNN_IS_FASTER:
    # Each new length makes new kernels. Keeping the usual 1,024 of them would take half a gigabyte.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "64")


def in_fp32_on_cpu(states: torch.Tensor, weight: torch.Tensor) -> bool:
    return (
        states.device.type == "cpu"
        and states.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
    )


def _suits_onednn(states: torch.Tensor, weight: torch.Tensor) -> bool:
    return (
        ONEDNN_IS_FASTER
        and in_fp32_on_cpu(states, weight)
        and states.numel() * len(weight) >= FEWEST_PRODUCTS
    )


def product(states: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """states · weightᵀ + bias, where autograd is off."""
    if not _suits_onednn(states, weight):
        return nn.functional.linear(states, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")


def _transposed(matrix: torch.Tensor) -> torch.Tensor:
    """A copy, which oneDNN needs. Shuffling channels makes it with SIMD, where `.T.contiguous()` does not."""
    channels_last = matrix.reshape(1, 1, 1, -1).permute(0, 3, 1, 2)
    return torch.channel_shuffle(channels_last, len(matrix)).view(-1, len(matrix))


def weight_gradient(outer: torch.Tensor, states: torch.Tensor) -> torch.Tensor:
    """outerᵀ · states, over all their rows."""
    outer, states = (part.reshape(-1, part.shape[-1]) for part in (outer, states))
    return product(_transposed(outer), states.T) if _suits_onednn(states, outer.T) else outer.T @ states


def add_weight_gradient(total: torch.Tensor, outer: torch.Tensor, states: torch.Tensor) -> None:
    """Adds outerᵀ · states, and makes no fp32 tensor of that size."""
    if _suits_onednn(states, total):
        pieces = (whole.split(_ROWS_ADDED_AT_ONCE) for whole in (total, _transposed(outer)))
        for part, own in zip(*pieces, strict=True):
            part.add_(product(own, states.T))
    elif states.dtype == total.dtype:
        total.addmm_(outer.T, states)
    else:
        total.add_(torch.mm(outer.T, states))


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, states: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        ctx.save_for_backward(states if weight.requires_grad else None, weight)
        return product(states, weight, bias)

    @staticmethod
    def backward(ctx: Any, *outer: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        states, weight = ctx.saved_tensors
        of_states, of_weight, of_bias = ctx.needs_input_grad
        return (
            product(outer[0], weight.T) if of_states else None,
            weight_gradient(outer[0], states) if of_weight else None,
            outer[0].reshape(-1, len(weight)).sum(0) if of_bias else None,
        )


def forward(self: nn.Linear, states: torch.Tensor) -> torch.Tensor:
    if _suits_onednn(states, self.weight):
        return _Linear.apply(states, self.weight, self.bias)
    return nn.functional.linear(states, self.weight, self.bias)
