"""ESM2's attention and GELU in fewer operations."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn


def intermediate(self: Any, hidden_states: torch.Tensor) -> torch.Tensor:
    return nn.functional.gelu(self.dense(hidden_states))  # ESM spells this out in five operations.


def attention(
    self: Any,
    hidden_states: torch.Tensor,
    *,
    runs: Sequence[tuple[int, int]] = (),
    firsts: torch.Tensor | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Over one long row, which holds `runs` of so many sequences of such a length.

    With `firsts`, the places where they begin, only those get a result.
    """
    if not runs:
        return type(self).forward(self, hidden_states, **options)
    heads, width = self.num_attention_heads, self.attention_head_size
    # Tiled over the heads, so that each product runs along whole rows, and not along one narrow head.
    cos, sin = options["position_embeddings"]
    cos, sin = cos.tile(heads), torch.cat([-sin[..., : width // 2], sin[..., width // 2 :]], -1).tile(heads)

    def rotated(states: torch.Tensor) -> torch.Tensor:
        swapped = states.unflatten(-1, (heads, 2, -1)).flip(-2).flatten(2)
        return (states * cos).addcmul_(swapped, sin).to(states.dtype)

    def attend(rows: int, *parts: torch.Tensor) -> torch.Tensor:
        query, key, value = (part.view(rows, -1, heads, width).transpose(1, 2) for part in parts)
        output = nn.functional.scaled_dot_product_attention(
            query, key, value, dropout_p=self.dropout if self.training else 0.0
        )
        return output.transpose(1, 2).reshape(1, -1, heads * width)

    counts, sizes = [rows for rows, _ in runs], [rows * length for rows, length in runs]
    keys, values = rotated(self.key(hidden_states)).split(sizes, 1), self.value(hidden_states).split(sizes, 1)
    if firsts is None:
        queries = rotated(self.query(hidden_states)).split(sizes, 1)
    else:  # The angle of a first position is zero.
        queries = self.query(hidden_states[:, firsts]).split(counts, 1)
    return torch.cat(list(map(attend, counts, queries, keys, values)), 1), None
