"""Elastic weight consolidation: each weight is held in place as firmly as earlier tasks depended on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from trainers import workers
from trainers.errors import InputError
from trainers.learner import Learner
from trainers.methods.base import Method
from trainers.methods.pulling import following, pull
from trainers.models.facts import ModelFacts
from trainers.models.layers import LayerOptions
from trainers.stage import Stage


@dataclass(kw_only=True)
class Ewc(Method):
    name = "ewc"
    carries_tasks = True

    lambda_ewc: float = 1000.0
    examples: int = 256
    """How many training rows the Fisher information is averaged over."""

    def __post_init__(self) -> None:
        self.require_range("lambda_ewc")
        self.require_range("examples", low=1)
        self._fisher: dict[str, torch.Tensor] = {}
        self._anchors: dict[str, torch.Tensor] = {}

    def check_states(self, states: Mapping[str, Any], beside: Mapping[str, Any]) -> None:
        """It knows only the weights that were trained: LoRA's adapters, or else the network's own."""
        if not (fisher := states.get(self.name, {}).get("fisher")):
            return
        adapted, lora = any(".lora_" in weight for weight in fisher), beside.get("lora")
        shape = states.get("lora", {}).get("shape") if adapted else None
        if adapted != bool(lora) or (lora and shape != [lora.rank, lora.alpha]):
            made = "with other adapters" if adapted else "without lora"
            if shape:
                made = "with lora of rank {} and alpha {}".format(*shape)
            raise InputError(
                f"the model's ewc state was made {made}, and protects no other weights. "
                "Train in the same way, or remove ewc."
            )

    def extra_bytes(self, model: ModelFacts, layers: LayerOptions) -> int:
        return 8 * model.text_parameters

    def begin_stage(self, learner: Learner, stage: Stage) -> None:
        weights = dict(learner.network.named_parameters())
        self._fisher = {
            name: known.to(learner.device) for name, known in self._fisher.items() if name in weights
        }
        self._anchors = {name: weights[name].detach().clone() for name in self._fisher}

    def follow_layout(self, learner: Learner) -> None:
        self._fisher = following(learner, self._fisher)
        self._anchors = following(learner, self._anchors)

    def step_loss(self, learner: Learner, step: int) -> torch.Tensor | None:
        penalty = pull(learner, self._anchors, self._fisher)
        return None if penalty is None else self.lambda_ewc / 2 * penalty

    def end_stage(self, learner: Learner, stage: Stage) -> None:
        self._anchors, examples = {}, stage.sample(self.name, self.examples)
        squares: dict[str, torch.Tensor] = {}
        learner.eval()
        for turn in learner.turns(examples, size=1):
            with learner.autocast(stage.options.precision):
                loss = stage.objective.loss(learner(turn.batch, all_tokens=stage.objective.reads_all_tokens))
            loss.backward()
            for name, weight in learner.network.named_parameters():
                if weight.grad is not None:
                    total = squares.get(name)
                    squares[name] = total = torch.zeros_like(weight.grad) if total is None else total
                    total.addcmul_(weight.grad, weight.grad, value=turn.weight / len(examples))
            learner.zero_grad()
        workers.add_up(list(squares.values()))
        self._fisher |= {name: new + self._fisher.get(name, 0) for name, new in squares.items()}

    def state_dict(self) -> dict[str, Any]:
        return {"fisher": self._fisher}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._fisher = self._fisher or dict(state["fisher"])
