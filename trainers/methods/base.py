"""What a method can do to training.

A method is a dataclass whose fields are its options, in a file of this folder. It overrides the hooks
that it needs. Losses from several methods add up, so their order does not matter.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import torch

from trainers.data.examples import Example
from trainers.errors import InputError
from trainers.history import Reading
from trainers.learner import Forward, Learner
from trainers.models.facts import ModelFacts
from trainers.models.layers import LayerOptions
from trainers.options import Options
from trainers.stage import Stage


class Method(Options):
    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it when the maths changes, so that finished stages are not reused."""
    uses_layers: ClassVar[bool] = False
    """Whether the study's layer groups decide its result."""
    carries_tasks: ClassVar[bool] = False
    """Whether all it does is protect the tasks of earlier stages."""
    adds_weights: ClassVar[bool] = False
    """Whether it changes what parameters the network has. It begins before the others, and ends after."""
    excludes: ClassVar[tuple[str, ...]] = ()
    """Methods that it cannot be combined with."""

    @property
    def reads_all_tokens(self) -> bool:
        """Whether `batch_loss` needs the final state of every position, and not just a head's output."""
        return False

    @property
    def reads_blocks(self) -> Sequence[int]:
        """The blocks whose output `batch_loss` needs in the coming step."""
        return ()

    @property
    def bundle_tokens(self) -> int:
        """In the coming step, shorter examples than this must reach `batch_loss` in bundles."""
        return 0

    def check(self, model: ModelFacts, layers: LayerOptions) -> None:
        """Raises InputError if the method cannot work on this model. A study asks before it starts."""

    def check_states(self, states: Mapping[str, Any], beside: Mapping[str, "Method"]) -> None:
        """Raises InputError if it cannot go on from earlier stages' `states`. Both are by method name."""

    def extra_bytes(self, model: ModelFacts, layers: LayerOptions) -> int:
        """Device memory beyond plain training's, for `holdover plan`."""
        return 0

    def begin_stage(self, learner: Learner, stage: Stage) -> None:
        """Runs on the stage's first weights, before the optimiser is made. Runs again on resuming."""

    def follow_layout(self, learner: Learner) -> None:
        """The learner has just been sharded, after `begin_stage`, or made whole, before `end_stage`."""

    def batch_loss(self, forward: Forward, whole_batch: Sequence[Example]) -> torch.Tensor | None:
        """This micro-batch's share of the step's extra loss. Divide sums by counts over `whole_batch`."""
        return None

    def own_losses(self, learner: Learner, step: int) -> Iterator[torch.Tensor]:
        """This worker's shares of a loss on other examples. Each is backpropagated before the next."""
        return iter(())

    def step_loss(self, learner: Learner, step: int) -> torch.Tensor | None:
        """This worker's share of a loss on the weights, added when the batch's gradients are in."""
        return None

    def after_step(self, learner: Learner, step: int, losses: Mapping[str, torch.Tensor]) -> list[Reading]:
        """Gets the step's totals over all workers, after the optimiser. Returns points for the curves."""
        return []

    def end_stage(self, learner: Learner, stage: Stage) -> None:
        """Runs on the weights that the stage keeps. The state that is left goes on to the next stage."""

    def state_dict(self) -> dict[str, Any]:
        """Tensors and JSON values, in nested dicts."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Gets the last stage's state before `begin_stage`, and a checkpoint's after it."""


def check_together(methods: Sequence[Method]) -> None:
    names = [method.name for method in methods]
    for method in methods:
        if clash := [name for name in method.excludes if name in names]:
            raise InputError(f"{method.name} cannot be combined with {clash[0]}. Compare them as two arms.")


def check_carried(methods: Sequence[Method], states: Mapping[str, Any]) -> None:
    for method in methods:
        method.check_states(states, {other.name: other for other in methods})
