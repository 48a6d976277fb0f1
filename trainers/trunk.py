"""One pass through a network's trunk, by the fastest way that its model and device have."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import nn

from trainers.batches import Batch
from trainers.models.attention import can_fuse, fused_attention
from trainers.models.graphs import Graphs
from trainers.models.kernels import first_position_only
from trainers.models.packed import can_pack, cpu_states, gpu_states, packs_on_cpu, padded_again


def run_trunk(
    network: Any,
    batch: Batch,
    watched: Mapping[int, nn.Module],
    *,
    causal: bool,
    first_only: bool,
    graphs: Graphs | None,
) -> tuple[torch.Tensor, dict[int, torch.Tensor]]:
    """The final states, and the outputs of the `watched` blocks. With `first_only`, only [CLS] is read."""
    trunk, config, kept = network.base_model, network.config, dict[int, torch.Tensor]()

    def keep(number: int, block: nn.Module, inputs: Any, output: Any) -> None:
        kept[number] = output[0] if isinstance(output, tuple) else output

    flash = batch.tokens.is_cuda and torch.is_autocast_enabled("cuda") and can_fuse(config)
    if flash and can_pack(config) and not watched:
        with fused_attention(config):
            return gpu_states(trunk, batch, graphs), kept
    with ExitStack() as hooks:
        for number, block in watched.items():
            hooks.enter_context(block.register_forward_hook(partial(keep, number)))
        if packs_on_cpu(trunk):
            states = cpu_states(trunk, batch, first_only=first_only)
            return states, {number: padded_again(own, batch) for number, own in kept.items()}
        # Under causal attention no real token can see the padding on its right.
        mask = batch.mask.long() if batch.padded and not causal else None
        if flash and causal:
            hooks.enter_context(fused_attention(config))
            mask = batch.mask  # It is not read, but without one GPT-2 waits to look for padding.
        if first_only:
            hooks.enter_context(first_position_only(trunk))
        output = trunk(
            input_ids=batch.tokens, attention_mask=mask, **({"use_cache": False} if causal else {})
        )
    return output.last_hidden_state, kept
