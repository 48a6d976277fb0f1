"""The model that is trained: a pretrained network, and a head for each task that it has met."""

import copy
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from trainers import workers
from trainers.allocator import keep_freed_memory
from trainers.batches import Batch, bundles, collate, group_by_length, on_device
from trainers.data.encoding import SequenceEncoder
from trainers.data.examples import Example
from trainers.errors import InputError
from trainers.models.blocks import running_blocks
from trainers.models.graphs import Graphs
from trainers.models.layers import block_of
from trainers.models.lm_head import has_lm_head, token_logits
from trainers.models.loading import (
    MLP,
    is_causal,
    load_network,
    load_tokenizer,
    max_tokens,
    quiet_transformers,
)
from trainers.models.manifest import HEADS, HeadSpec, read_manifest, write_manifest
from trainers.models.packed import packs_on_cpu
from trainers.models.source import model_files
from trainers.settings import MicroBatchSize, Precision, TrainOptions
from trainers.sharding import Pieces, Sharding, laid_out_like, whole
from trainers.storage import Location
from trainers.trunk import run_trunk

# From this many parameters on, a GPU is kept busy without graphs, and compiling repays its minute.
_LARGE, _LONG_STEPS = 200_000_000, 500


class Turn(NamedTuple):
    batch: Batch
    rows: list[int]
    """Which examples it holds. None of them, if it only keeps this worker in step with the others."""

    @property
    def weight(self) -> float:
        return float(bool(self.rows))


class Learner(nn.Module):
    def __init__(self, network: Any, tokenizer: Any, dropout: float | None = None) -> None:
        super().__init__()
        keep_freed_memory()
        self.network: Any = network
        self.tokenizer = tokenizer
        self.heads = nn.ModuleList()
        self.head_specs: list[HeadSpec] = []
        self.causal = is_causal(network.config)
        self.dropout = dropout
        self.compiled = self._recomputed = False
        self._graphs: Graphs | None = None
        self.sharding: Sharding | None = None
        self.token_budget: int | None = None
        self._pad_token = getattr(tokenizer, "pad_token_id", None) or 0  # It is masked, so any will do.
        self._can_pad = self.causal or self._ignores_padding()

    @classmethod
    def load(
        cls,
        model: str | Path | Location,
        *,
        device: str | torch.device | None = None,
        dropout: float | None = None,
    ) -> "Learner":
        """A Hugging Face name or a folder, in fp32, on a GPU if there is one and no `device` is given."""
        with model_files(model) as folder:
            network = load_network(folder, dropout)
            learner = cls(
                network, None if network.config.model_type == MLP else load_tokenizer(folder), dropout
            )
            for spec in read_manifest(Location(folder)):
                learner.add_head(spec, seed=0)
            if learner.head_specs:
                learner.heads.load_state_dict(load_file(folder / HEADS))
        return learner.to(device or ("cuda" if torch.cuda.is_available() else "cpu")).eval()

    def save(self, folder: str | Path | Location) -> None:
        """Writes a folder that `transformers` loads too; the heads lie beside its files.

        The first worker writes. While the blocks are sharded, all must call this.
        """
        weights = {k: whole(v).cpu() for k, v in self.network.state_dict().items()} if self.sharding else None
        if workers.rank():
            return
        with Location(folder).for_writing() as local, quiet_transformers():
            self.network.save_pretrained(local, state_dict=weights)
            if self.tokenizer is not None:
                self.tokenizer.save_pretrained(local)
            if self.head_specs:
                save_file(self.heads.state_dict(), local / HEADS)
                write_manifest(Location(local), self.head_specs)

    @property
    def device(self) -> torch.device:
        return self.network.device

    @property
    def has_lm_head(self) -> bool:
        return has_lm_head(self.network)

    @property
    def encoder(self) -> SequenceEncoder:
        return SequenceEncoder(self.tokenizer, max_tokens(self.network.config, self.tokenizer))

    @torch.no_grad()
    def _ignores_padding(self) -> bool:
        """Convolutions and Fourier mixing see through an attention mask."""
        self.eval()
        short, long = (Example(np.arange(5, 5 + length)) for length in (5, 9))
        alone, padded = (self(self.collate(batch)).states[0, :5] for batch in ([short], [short, long]))
        return torch.allclose(alone, padded, atol=1e-4 * float(alone.abs().max()))

    def collate(self, examples: Sequence[Example]) -> Batch:
        return collate([[example] for example in examples], self._pad_token, self.device)

    def turns(self, examples: Sequence[Example], size: MicroBatchSize, together: int = 0) -> Iterator[Turn]:
        """This worker's micro-batches. Examples shorter than `together` tokens stay in their bundles.

        All workers take a turn, so that they sum the same tensors. Sharded ones take equally many.
        """
        if together and not self._can_pad:
            raise InputError(
                f"Entropy needs padded batches, and a {self.network.config.model_type} sees padding."
            )
        lengths = [len(example.tokens) for example in examples]
        bundled = bundles(lengths, together)
        spare_padding: float | None = None if self._can_pad else 0
        if packs_on_cpu(self.network.base_model):
            spare_padding = math.inf  # It is never computed.

        def passes(worker: int) -> list[list[list[int]]]:
            own = workers.share(bundled, worker)
            groups = group_by_length(
                [max(lengths[row] for row in bundle) for bundle in own],
                self.device,
                None if size == "auto" else size,
                budget=self.token_budget,
                spare_padding=spare_padding,
                rows=list(map(len, own)),
            )
            return [[own[index] for index in group] for group in groups]

        own = passes(workers.rank())
        for group in own:
            batch = collate(
                [[examples[row] for row in bundle] for bundle in group], self._pad_token, self.device
            )
            yield Turn(batch, [row for bundle in group for row in bundle])
        wanted = max(len(passes(worker)) for worker in range(workers.count())) if self.sharding else 1
        for _ in range(wanted - len(own)):
            yield Turn(self.collate(examples[:1]), [])

    @cached_property
    def blocks(self) -> list[nn.Module]:
        modules = self.network.named_modules()
        return [
            module
            for name, module in modules
            if str(block_of(f"{name}.")) == name.rpartition(".")[2] and block_of(name) is None
        ]

    def add_head(self, spec: HeadSpec, seed: int) -> int:
        """Appends a head whose first weights depend on `seed` alone, and returns its index."""
        width = self.network.config.get_text_config().hidden_size
        outputs = len(spec.classes) if spec.classes else 1
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            hidden = [] if spec.per_token else [nn.Linear(width, width), nn.GELU()]
            head = nn.Sequential(*hidden, nn.Linear(width, outputs))
        self.heads.append(head.to(self.device))
        self.head_specs.append(spec)
        return len(self.heads) - 1

    def weights(self) -> dict[str, torch.Tensor]:
        """Every parameter by name, tied ones once. These are views, not copies."""
        return {name: parameter.detach() for name, parameter in self.named_parameters()}

    def set_weights(self, weights: Mapping[str, torch.Tensor | Pieces]) -> None:
        for name, own in self.weights().items():
            own.copy_(laid_out_like(weights[name], own))

    def shard(self) -> None:
        self.sharding, self._graphs = Sharding(self.network, self.blocks), None

    def unshard(self) -> None:
        if self.sharding:
            self.sharding.undo()
            self.sharding = None
            del self.blocks

    def frozen_copy(self) -> "Learner":
        frozen = copy.deepcopy(self, {id(self.tokenizer): self.tokenizer}).requires_grad_(False).eval()
        frozen._graphs = Graphs() if self.network.num_parameters() < _LARGE else None
        return frozen

    def autocast(self, precision: Precision) -> torch.autocast:
        """Weights stay fp32. `auto` computes in bf16 on a GPU that has it, and in fp32 elsewhere."""
        native = self.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        enabled = precision == "bf16" or (precision == "auto" and native)
        return torch.autocast(self.device.type, torch.bfloat16, enabled=enabled)

    @contextmanager
    def set_up_for(self, options: TrainOptions) -> Iterator[None]:
        """Compiles, recomputes or replays the blocks while a stage trains."""
        gpu, large = self.device.type == "cuda", self.network.num_parameters() >= _LARGE
        wanted = large and options.steps >= _LONG_STEPS if options.compile is None else options.compile
        self.compiled, self._recomputed = gpu and wanted, options.activation_checkpointing
        self._graphs = (
            Graphs() if gpu and not (large or self.sharding or self.compiled or self._recomputed) else None
        )
        try:
            with running_blocks(
                self.blocks, self.network.config, compiled=self.compiled, recomputed=self._recomputed
            ):
                yield
        finally:
            self.compiled, self._recomputed, self._graphs = False, False, None

    def forward(self, batch: Batch, *, all_tokens: bool = True, blocks: Collection[int] = ()) -> "Forward":
        """Keeps the output of `blocks`. Without `all_tokens`, only what task heads read may be computed."""
        first_only = not (all_tokens or blocks or self.causal or self._recomputed or self.compiled)
        watched = {number: self.blocks[number] for number in blocks}

        def run() -> Forward:
            found = run_trunk(
                self.network, batch, watched, causal=self.causal, first_only=first_only, graphs=self._graphs
            )
            return Forward(self, batch, *found)

        return self.sharding.run(run) if self.sharding else run()

    def token_logits(self, states: torch.Tensor) -> torch.Tensor:
        return token_logits(self.network, states).float()


@dataclass(frozen=True)
class Forward:
    """One pass over a micro-batch, which the objective and every method share."""

    learner: Learner
    batch: Batch
    states: torch.Tensor
    block_states: Mapping[int, torch.Tensor]

    def token_states(self) -> torch.Tensor:
        """The final states of all positions but padding: tokens × width."""
        states = self.states.flatten(0, 1)
        if not self.batch.padded:
            return states
        return states.index_select(0, on_device(self.batch.real_positions, states.device))

    def head_output(self, head: int) -> torch.Tensor:
        """A task head on the [CLS] state, or on the last token's in a causal model."""
        pooled = self.states[:, 0]
        if self.learner.causal:
            pooled = self.states[torch.arange(len(pooled), device=pooled.device), self.batch.mask.sum(1) - 1]
        with torch.autocast(pooled.device.type, enabled=False):  # bf16 outputs would tie many ranks.
            return self.learner.heads[head](pooled.float())
