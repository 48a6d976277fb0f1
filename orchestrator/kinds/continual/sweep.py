"""A continual trial's scores, from the validations that its stages made of the weights they kept."""

import math
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow.compute as pc

from analysis.continual.measures import history_scores
from analysis.sweep.findings import Tradeoff
from analysis.sweep.trials import Score
from orchestrator.execution.jobs import Ledger
from orchestrator.kinds.continual.study import PREPARE_ASSAY, ContinualStudy
from orchestrator.steps import Run, Step
from orchestrator.sweep.scoring import Scoring, validations
from orchestrator.workspace import Finished, Workspace
from trainers.data.assay import Assay
from trainers.errors import InputError

_FINAL = Score("final_average", "final average")
_PLASTICITY = Score("plasticity", "plasticity")
_FORGETTING = Score("forgetting", "forgetting", higher_is_better=False)
_TRANSFER = Score("backward_transfer", "backward transfer")


def _after(stages: Sequence[Step], ledger: Ledger) -> dict[str, float]:
    histories: dict[str, list[float]] = {}
    for step in stages:
        stage = Finished(ledger.output(step)).result
        names = dict(zip(stage["names"], step.arguments["names"], strict=True))
        for point in validations(stage, stage["kept_step"]):
            histories.setdefault(names[point["task"]], []).append(point["value"])
    scores = history_scores([np.array(history) for history in histories.values()])
    return {name: float(score) for name, score in scores.items()}


class KindScoring(Scoring[ContinualStudy]):
    @property
    def _can_forget(self) -> bool:
        in_turn = any(arm.schedule == "sequential" for arm in self.study.arms.values())
        return in_turn and any(len(order) > 1 for order in self.study.orders)

    def scores(self) -> list[Score]:
        return [_FINAL, _PLASTICITY, *([_FORGETTING, _TRANSFER] if self._can_forget else [])]

    def tradeoff(self) -> Tradeoff | None:
        return (
            Tradeoff("Retention against plasticity", _PLASTICITY, _FORGETTING) if self._can_forget else None
        )

    def steps(self, run: Run) -> list[Step]:
        return run.of_kind("train")

    def of_run(self, run: Run, ledger: Ledger) -> dict[str, float]:
        return _after(self.steps(run), ledger)

    def held_out(self, prepared: Step, workspace: Workspace) -> Any:
        if prepared.action != PREPARE_ASSAY:
            return None
        rows = Assay.load(workspace.output_of(prepared.key)).rows
        return rows.select(["item", "split"]).filter(pc.field("split") != "train")

    def check_stopping(self) -> None:
        if self.objective is _PLASTICITY:
            raise InputError(
                "sweep.asha: plasticity does not show forgetting, so no trial may be stopped on it. "
                "Choose another objective, or set asha: false."
            )

    def rung_count(self, run: Run) -> int:
        return len(self.steps(run)) - 1

    def along_run(self, run: Run, ledger: Ledger) -> Iterator[float]:
        """After the first stage, a method that protects nothing looks best. So rungs start at the second."""
        done = list(takewhile(lambda step: step.key in ledger.finished, self.steps(run)))
        for end in range(2, len(done) + 1):
            yield _after(done[:end], ledger).get(self.objective.name, math.nan)
