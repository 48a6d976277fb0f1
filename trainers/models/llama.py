"""Llama's norm and gated MLP on a CPU. They keep half as much for the backward pass, and make it anew.

On a GPU the compiler fuses them.
"""

from typing import Any

import torch
from torch import nn

from trainers.models.linear import in_fp32_on_cpu, product, weight_gradient


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: torch.Tensor, weight: torch.Tensor, epsilon: float) -> torch.Tensor:
        scale = (states.norm(dim=-1, keepdim=True).square() / len(weight) + epsilon).rsqrt()
        ctx.save_for_backward(states, weight, scale)
        return (states * scale).mul_(weight)

    @staticmethod
    def backward(ctx: Any, *outer: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        states, weight, scale = ctx.saved_tensors
        products = outer[0] * states
        of_weight = scale.flatten() @ products.flatten(0, -2)
        along = (products @ weight)[..., None] * scale.square() / len(weight)
        of_states = torch.mul(outer[0], weight, out=products).addcmul_(states, along, value=-1).mul_(scale)
        return of_states, of_weight, None


class _GatedProjection(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: torch.Tensor, up: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(gate, up, weight)
        return product(nn.functional.silu(gate).mul_(up), weight)

    @staticmethod
    def backward(ctx: Any, *outer: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        gate, up, weight = ctx.saved_tensors
        opened = nn.functional.silu(gate)
        of_weight = weight_gradient(outer[0], opened * up) if ctx.needs_input_grad[2] else None
        inner = product(outer[0], weight.T)
        of_up = opened.mul_(inner)
        return torch.ops.aten.silu_backward(inner.mul_(up), gate, grad_input=inner), of_up, of_weight


def norm(self: Any, hidden_states: torch.Tensor) -> torch.Tensor:
    if in_fp32_on_cpu(hidden_states, self.weight):
        return _RmsNorm.apply(hidden_states, self.weight, self.variance_epsilon)
    return type(self).forward(self, hidden_states)


def mlp(self: Any, x: torch.Tensor) -> torch.Tensor:
    down = self.down_proj
    plain = type(down) is nn.Linear and down.bias is None and self.config.hidden_act == "silu"
    if plain and in_fp32_on_cpu(x, down.weight):
        return _GatedProjection.apply(self.gate_proj(x), self.up_proj(x), down.weight)
    return type(self).forward(self, x)
