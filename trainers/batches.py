"""Examples become padded micro-batches that waste little on padding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from trainers.data.examples import UNLABELLED, Example

# Per device: the most tokens in a micro-batch, and the padding that costs as much as one more pass.
TOKEN_BUDGET = {"cpu": 2048, "cuda": 16384}
_PASS_COST = {"cpu": 96, "cuda": 16384}


@dataclass(frozen=True)
class Batch:
    tokens: torch.Tensor
    mask: torch.Tensor
    """True where `tokens` is not padding. Padding is on the right."""
    targets: torch.Tensor
    lengths: np.ndarray
    bundle_sizes: Sequence[int]
    """How many consecutive rows make each bundle."""
    labels: np.ndarray | None = None
    """Of each token that is not padding, row after row."""
    parts: Sequence[int] = ()
    """Each row's `Example.part`."""

    @property
    def padded(self) -> bool:
        return bool(self.lengths.min() < self.lengths.max())

    @property
    def real_positions(self) -> np.ndarray:
        """Where the flattened rows hold no padding. Selecting by `mask` makes the host wait for a GPU."""
        return np.flatnonzero(np.arange(self.tokens.shape[1]) < self.lengths[:, None])

    def labelled(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Where the flattened rows have a label, and those labels."""
        assert self.labels is not None
        known, device = self.labels != UNLABELLED, self.tokens.device
        return on_device(self.real_positions[known], device), on_device(self.labels[known], device)


def on_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copies from pinned memory, so that the host does not wait."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def collate(bundled: Sequence[Sequence[Example]], pad_token: int, device: torch.device) -> Batch:
    examples = [example for bundle in bundled for example in bundle]
    lengths = np.array([len(example.tokens) for example in examples])
    mask = np.arange(lengths.max()) < lengths[:, None]
    values = np.concatenate([example.tokens for example in examples])
    # A token is an id or, for an MLP, a vector.
    tokens = np.full(mask.shape + values.shape[1:], pad_token, np.float32 if values.ndim > 1 else np.int64)
    tokens[mask] = values
    targets = np.array([example.target for example in examples], dtype=np.float64)
    arrays = (on_device(array, device) for array in (tokens, mask, targets))
    given = [example.labels for example in examples if example.labels is not None]
    labels = np.concatenate(given).astype(np.int64) if given else None
    parts = [example.part for example in examples]
    return Batch(next(arrays), next(arrays), next(arrays), lengths, list(map(len, bundled)), labels, parts)


def bundles(lengths: Sequence[int], tokens: int) -> list[list[int]]:
    """Examples that no micro-batch or worker parts: short ones, in order, until they have `tokens`."""
    found: list[list[int]] = []
    filling: list[int] = []
    held = 0
    for index, length in enumerate(lengths):
        if length >= tokens:
            found.append([index])
            continue
        filling.append(index)
        if (held := held + length) >= tokens:
            found.append(filling)
            filling, held = [], 0
    return [*found, filling] if filling else found


def group_by_length(
    lengths: Sequence[int],
    device: torch.device,
    max_rows: int | None,
    *,
    budget: int | None = None,
    spare_padding: float | None = None,
    rows: Sequence[int] | None = None,
) -> list[list[int]]:
    """Indices of each micro-batch, longest first. `max_rows` replaces the token budget.

    An entry is one row, or as many as `rows` says. More padding than `spare_padding` starts another pass.
    """
    spare_padding = _PASS_COST[device.type] if spare_padding is None else spare_padding
    rows = rows or [1] * len(lengths)
    groups: list[list[int]] = []
    width, room, rows_ahead = 0, 0, sum(rows)
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        padding_ahead = (width - lengths[index]) * min(room, rows_ahead)
        if room < rows[index] or padding_ahead > spare_padding:
            width = lengths[index]
            room = max_rows or (budget or TOKEN_BUDGET[device.type]) // width
            groups.append([])
        groups[-1].append(index)
        room, rows_ahead = room - rows[index], rows_ahead - rows[index]
    return groups
