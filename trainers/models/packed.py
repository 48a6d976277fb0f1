"""Runs ESM2 without padding: the sequences are laid end to end in one row."""

from contextlib import ExitStack
from itertools import groupby
from typing import Any

import numpy as np
import torch

from trainers.batches import Batch, on_device
from trainers.models import esm
from trainers.models.graphs import Graphs
from trainers.models.trust import own_roles

_LENGTHS_PER_DOUBLING, _SMALLEST_STEP = 4, 256
_CPU_STEP = 16  # oneDNN compiles its kernels for each new length.


def can_pack(config: Any) -> bool:
    return config.model_type == "esm" and not own_roles(config) and config.position_embedding_type == "rotary"


def packs_on_cpu(trunk: Any) -> bool:
    if not can_pack(trunk.config) or trunk.config.is_decoder or trunk.device.type != "cpu":
        return False
    # transformers' own attention would see from one sequence into the next.
    return trunk.encoder.layer[0].attention.self.forward.__func__ is esm.attention


def _packed(trunk: Any, batch: Batch, spare: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The row's embeddings and positions, with a last sequence of `spare` tokens that nothing reads."""
    # ESM scales each row's embeddings by its share of masked tokens, so they come before the packing.
    embedded = trunk.embeddings(input_ids=batch.tokens, attention_mask=batch.mask).flatten(0, 1)
    real, device = np.pad(batch.real_positions, (0, spare)), embedded.device
    positions = on_device(real % batch.tokens.shape[1], device)
    return embedded.index_select(0, on_device(real, device))[None], positions[None]


def _starts(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths) - lengths


def padded_again(states: torch.Tensor, batch: Batch) -> torch.Tensor:
    """The padding holds other tokens' states."""
    rows, width = batch.tokens.shape
    places = np.minimum(_starts(batch.lengths)[:, None] + np.arange(width), states.shape[1] - 1)
    return states[0].index_select(0, on_device(places.ravel(), states.device)).view(rows, width, -1)


def cpu_states(trunk: Any, batch: Batch, *, first_only: bool) -> torch.Tensor:
    """The final states. Linear layers take the whole row, and attention each run of equal lengths."""
    spare = -int(batch.lengths.sum()) % _CPU_STEP
    lengths = np.append(batch.lengths, spare) if spare else batch.lengths
    runs = [(len(list(run)), length) for length, run in groupby(lengths.tolist())]
    embedded, positions = _packed(trunk, batch, spare)
    last, firsts = trunk.encoder.layer[-1].attention, torch.from_numpy(_starts(lengths))
    with ExitStack() as hooks:
        if first_only:
            hooks.enter_context(
                last.self.register_forward_pre_hook(
                    lambda _, inputs, options: (inputs, {**options, "firsts": firsts}), with_kwargs=True
                )
            )
            hooks.enter_context(
                last.output.register_forward_pre_hook(lambda _, inputs: (inputs[0], inputs[1][:, firsts]))
            )
        states = trunk(inputs_embeds=embedded, position_ids=positions, runs=runs)[0]
    return states[0, : len(batch.lengths), None] if first_only else padded_again(states, batch)


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def gpu_states(trunk: Any, batch: Batch, graphs: Graphs | None) -> torch.Tensor:
    """The final states, from a row of one of a few lengths. Call it under `fused_attention`."""
    rows, width = batch.tokens.shape
    total = int(batch.lengths.sum())
    step = max(_SMALLEST_STEP, _power_of_two(total) // (2 * _LENGTHS_PER_DOUBLING))
    size = -(-total // step) * step
    longest = _power_of_two(max(width, step))
    # The sequences after the spare one are empty.
    offsets = np.full(_power_of_two(max(rows, 16)) + 2, size, np.int32)
    offsets[: rows + 1] = [*_starts(batch.lengths), total]

    def run(weights: dict[str, torch.Tensor], *inputs: torch.Tensor) -> torch.Tensor:
        named = dict(zip(("inputs_embeds", "position_ids", "offsets"), inputs, strict=True))
        return torch.func.functional_call(trunk, weights, (), {**named, "longest": longest})[0]

    inputs = (*_packed(trunk, batch, size - total), on_device(offsets, batch.tokens.device))
    return padded_again(graphs(run, trunk, *inputs, variant=longest) if graphs else run({}, *inputs), batch)
