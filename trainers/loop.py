"""The one training loop.

The learning rate, the batch and the random state are functions of (seed, stage, step). So the step
number in a checkpoint restores all three.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from statistics import fmean
from typing import Any

import torch

from trainers import workers
from trainers.checkpoints import latest_checkpoint, save_checkpoint
from trainers.data.examples import Example
from trainers.errors import InputError, TrainingError
from trainers.history import History, Point, Reading
from trainers.learner import Learner
from trainers.memory import fitted_token_budget, peak_bytes
from trainers.methods.base import check_together
from trainers.models.facts import ModelFacts
from trainers.sharding import add_up_gradients, clip_gradients, is_sharded, laid_out_like
from trainers.stage import Stage
from trainers.storage import Location


def train_stage(
    learner: Learner,
    stage: Stage,
    *,
    checkpoints: Location | None = None,
    on_step: Callable[[History], None] | None = None,
) -> History:
    """Trains `learner` in place. Give it the stage's first weights, even when it will resume."""
    if stage.options.dropout not in (None, learner.dropout):
        raise InputError(f"Dropout is built into a model. Load it with dropout={stage.options.dropout}.")
    learner.requires_grad_(True)  # An earlier stage's methods may have frozen some of it.
    learner.network.requires_grad_(stage.trains_network)
    check_together(stage.methods)
    methods = sorted(stage.methods, key=lambda method: not method.adds_weights)
    for method in methods:
        method.check(ModelFacts.of(learner.network), stage.layers)
        method.begin_stage(learner, stage)
    with _laid_out(learner, stage), learner.set_up_for(stage.options):
        history = _Loop(learner, stage).run(checkpoints, on_step)
    for method in reversed(methods):
        method.end_stage(learner, stage)
    return history


@contextmanager
def _laid_out(learner: Learner, stage: Stage) -> Iterator[None]:
    if not (workers.joined() and stage.options.shards(learner.network.num_parameters(), workers.count())):
        yield
        return
    learner.shard()
    for method in stage.methods:
        method.follow_layout(learner)
    yield
    learner.unshard()
    for method in stage.methods:
        method.follow_layout(learner)


class _Loop:
    def __init__(self, learner: Learner, stage: Stage) -> None:
        self.learner, self.stage, self.options = learner, stage, stage.options
        self.history = History()
        self.best_weights: dict[str, torch.Tensor] = {}
        # Losses wait on the device until they are logged, so that a step does not stall a GPU.
        self.unlogged: list[dict[str, Any]] = []
        # What no loss reaches, such as an earlier task's head, gets no gradient and so no update or decay.
        self.trained = {name: weight for name, weight in learner.named_parameters() if weight.requires_grad}
        self.parameters = list(self.trained.values())
        kinds = defaultdict(list)
        for weight in self.parameters:
            kinds[weight.ndim > 1, is_sharded(weight)].append(weight)
        decay = self.options.weight_decay
        groups = [
            {"params": weights, "weight_decay": decay * matrix} for (matrix, _), weights in kinds.items()
        ]
        self.optimizer = torch.optim.AdamW(groups, lr=self.options.lr, fused=True)

    @property
    def finished(self) -> bool:
        return self.history.step == self.options.steps or self.history.stale == self.options.patience

    def run(self, checkpoints: Location | None, on_step: Callable[[History], None] | None) -> History:
        if self.options.micro_batch_size == "auto" and self.learner.device.type == "cuda":
            self.learner.train()
            self.learner.token_budget = fitted_token_budget(
                self.learner, self.stage, self._accumulate_gradients
            )
        if checkpoints and (state := latest_checkpoint(checkpoints)):
            self.load_state_dict(state)
        else:
            started = time.perf_counter()
            self.evaluate()
            self.history.seconds += time.perf_counter() - started
        history, options = self.history, self.options
        while not self.finished:
            started = time.perf_counter()
            self.step()
            if self.finished or history.step % options.eval_every == 0:
                self.evaluate()
            if (last := self.finished) or history.step % options.log_every == 0:
                self.log_losses()
            history.peak_bytes = max(history.peak_bytes, peak_bytes(self.learner.device))
            history.seconds += time.perf_counter() - started
            if on_step:  # Before the checkpoint, so that a resumed stage never skips what it does.
                on_step(history)
            due = history.step % (options.checkpoint_every or options.eval_every) == 0
            if checkpoints and due and not last:
                save_checkpoint(checkpoints, history.step, self.state_dict())
        if self.best_weights:
            self.learner.set_weights(self.best_weights)
        self.learner.zero_grad()
        return history

    def step(self) -> None:
        step = self.history.step
        examples = self.stage.examples(step)
        self.learner.train()
        self.learner.zero_grad()
        torch.manual_seed(self.stage.seed_for("dropout", step, workers.rank()))
        losses = self._accumulate_gradients(examples)
        norm = clip_gradients(self.parameters, self.options.clip)
        for group in self.optimizer.param_groups:
            group["lr"] = self.options.learning_rate(step)
        self.optimizer.step()
        self.unlogged.append({**losses, "gradient_norm": norm})
        self.history.step += 1
        self.history.tokens += sum(len(example.tokens) for example in examples)
        for method in self.stage.methods:
            self._record(self.stage.task, "train", method.after_step(self.learner, step, losses))

    def _accumulate_gradients(self, examples: list[Example]) -> dict[str, torch.Tensor]:
        """Each term is divided by its count over the whole batch, so no way of splitting it matters."""
        learner, objective, methods = self.learner, self.stage.objective, self.stage.methods
        totals: dict[str, torch.Tensor] = {}

        def backward(terms: dict[str, torch.Tensor | None], weight: float = 1.0) -> None:
            present = {name: term * weight for name, term in terms.items() if term is not None}
            if present:
                torch.stack(list(present.values())).sum().backward()
            for name, term in present.items():
                totals[name] = totals.get(name, 0) + term.detach()

        count, blocks = objective.count(examples), {block for m in methods for block in m.reads_blocks}
        all_tokens = objective.reads_all_tokens or any(method.reads_all_tokens for method in methods)
        for turn in learner.turns(examples, self.options.micro_batch_size, self.stage.bundle_tokens):
            with learner.autocast(self.options.precision):
                forward = learner(turn.batch, all_tokens=all_tokens, blocks=blocks)
                loss = objective.loss(forward) / count
                terms = {method.name: method.batch_loss(forward, examples) for method in methods}
            backward({"loss": loss, **terms}, turn.weight)
        for method in methods:
            for term in method.own_losses(learner, self.history.step):
                backward({method.name: term})
        with learner.autocast(self.options.precision):
            terms = {method.name: method.step_loss(learner, self.history.step) for method in methods}
        backward(terms)
        add_up_gradients(self.parameters, *totals.values())
        return totals

    def _finite_losses(self) -> list[dict[str, float]]:
        steps = [{name: float(value) for name, value in losses.items()} for losses in self.unlogged]
        for step, losses in enumerate(steps, start=self.history.step - len(steps) + 1):
            for name, value in losses.items():
                if not math.isfinite(value):
                    raise TrainingError(
                        f"The {name.replace('_', ' ')} became NaN or infinite at step {step}. Lower train.lr "
                        f"(now {self.options.lr:g}) or a method's strength, or set train.precision to fp32."
                    )
        return steps

    def log_losses(self) -> None:
        steps, self.unlogged = self._finite_losses(), []
        for name in dict.fromkeys(name for losses in steps for name in losses):
            values = [losses[name] for losses in steps if name in losses]
            self._record(self.stage.task, "train", [Reading(name, fmean(values), len(values))])

    def evaluate(self) -> None:
        self._finite_losses()
        history, options = self.history, self.options
        merits = []
        for probe in self.stage.probes:
            if history.step == 0 and not probe.selects:
                continue  # The stage before has just scored it.
            readings = probe.read(self.learner, options)
            self._record(probe.task, "valid", readings)
            if probe.selects and (score := readings[0].value) is not None:
                merits.append(score if probe.objective.higher_is_better else -score)
        if history.step:
            self._compare_with_best(fmean(merits) if merits else None)
        if not self.best_weights:
            history.kept_step = history.step

    def _compare_with_best(self, merit: float | None) -> None:
        history, best = self.history, self.history.best_merit
        gain = -math.inf if merit is None else math.inf if best is None else merit - best
        history.stale = 0 if gain > (self.options.min_delta or 0) else history.stale + 1
        if gain > 0:
            history.best_merit, history.kept_step = merit, history.step
            if self.options.keep == "best":
                self.best_weights = {k: v.to("cpu", copy=True) for k, v in self.learner.weights().items()}

    def _record(self, task: str, split: str, readings: Iterable[Reading]) -> None:
        for metric, value, n, block in readings:
            point = Point(
                step=self.history.step, task=task, split=split, metric=metric, value=value, n=n, block=block
            )
            self.history.curve.append(point)

    def state_dict(self) -> dict[str, Any]:
        return {
            "unlogged": self._finite_losses(),
            "history": asdict(self.history),
            "weights": self.learner.weights(),
            "best_weights": self.best_weights,
            "optimizer": {
                name: self.optimizer.state.get(weight, {}) for name, weight in self.trained.items()
            },
            "methods": {method.name: method.state_dict() for method in self.stage.methods},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.unlogged, self.history = state["unlogged"], History(**state["history"])
        weights = self.learner.weights()
        self.best_weights = {k: laid_out_like(v, weights[k]).cpu() for k, v in state["best_weights"].items()}
        self.learner.set_weights(state["weights"])
        for name, weight in self.trained.items():
            self.optimizer.state[weight] = {
                key: (value.to(weight.device) if key == "step" else laid_out_like(value, weight)).clone()
                for key, value in state["optimizer"][name].items()
            }
        for method in self.stage.methods:
            method.load_state_dict(state["methods"][method.name])
