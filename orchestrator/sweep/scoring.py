"""How a trial is scored, whichever kind of study it is. Only validation data is read."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

from analysis.sweep.findings import Tradeoff
from analysis.sweep.trials import Score
from orchestrator.execution.jobs import Ledger
from orchestrator.steps import Run, Step
from orchestrator.study.schema import Study
from orchestrator.workspace import Workspace
from trainers.errors import InputError, choices

S = TypeVar("S", bound=Study)


class Scoring(Generic[S]):
    """A kind of study has a subclass in its `sweep.py`. A score that is undefined is NaN."""

    def __init__(self, study: S, objective: str | None) -> None:
        self.study = study
        self.known = {score.name: score for score in self.scores()}
        name = objective or next(iter(self.known))
        if name not in self.known:
            name = re.sub(r"^valid[/_]", "", name)
        if name not in self.known and {"test", "ood"} & set(re.split(r"[^a-z]+", name.lower())):
            raise InputError(
                f"sweep.objective: '{name}' is not on validation data. Settings that are chosen on test or "
                f"out-of-distribution data inflate its scores. Choose from: {', '.join(self.known)}."
            )
        if name not in self.known:
            raise InputError(
                f"sweep.objective: this study has no score '{name}'. {choices(name, self.known)}"
            )
        self.objective = self.known[name]

    def scores(self) -> list[Score]:
        """The first is the default objective."""
        raise NotImplementedError

    def tradeoff(self) -> Tradeoff | None:
        raise NotImplementedError

    def steps(self, run: Run) -> list[Step]:
        """The steps that `of_run` reads."""
        raise NotImplementedError

    def of_run(self, run: Run, ledger: Ledger) -> dict[str, float]:
        raise NotImplementedError

    def held_out(self, prepared: Step, workspace: Workspace) -> Any:
        """The valid and test rows that a step chose, where settings other than a `split` can move them."""

    def check_stopping(self) -> None:
        """Refuses an objective that cannot judge a trial part of the way."""

    def rung_count(self, run: Run) -> int:
        return 1

    def along_run(self, run: Run, ledger: Ledger) -> Iterator[float]:
        """The objective at each of the run's rungs that it has reached. The last rung is its end."""
        if ledger.is_complete(run):
            yield self.of_run(run, ledger).get(self.objective.name, math.nan)

    @classmethod
    def narrowed(cls, raw: Mapping[str, Any], study: S, arm: str) -> dict[str, Any]:
        """The study file without what `arm` does not need."""
        return {**raw, "arms": {name: own for name, own in raw["arms"].items() if str(name) == arm}}

    @classmethod
    def trained_arms(cls, study: S) -> dict[str, str]:
        """What can be swept, each with the arm that trains it."""
        return {name: name for name in study.arms}

    def of_trial(self, runs: Sequence[Run], ledger: Ledger) -> dict[str, float]:
        """Means over the runs that have each score. An undefined one is left out."""
        found = [self.of_run(run, ledger) for run in runs]
        values = {name: [own[name] for own in found if name in own] for name in self.known}
        means = {name: self.known[name].mean(own) for name, own in values.items() if own}
        return {name: mean for name, mean in means.items() if math.isfinite(mean)}

    def rungs(self, runs: Sequence[Run], ledger: Ledger) -> list[float | None]:
        """The objective's mean over the runs so far, in their order, so that trials are compared alike."""
        rungs: list[float] = []
        ends: list[float] = []
        for run in runs:
            reached = list(self.along_run(run, ledger))
            rungs += [self.objective.mean([*ends, value]) for value in reached]
            if len(reached) < self.rung_count(run):
                break
            ends += reached[-1:]
        return [value if math.isfinite(value) else None for value in rungs[: self.stopping_points(runs)]]

    def stopping_points(self, runs: Sequence[Run]) -> int:
        """At the last rung, nothing is left to save."""
        return max(0, sum(map(self.rung_count, runs)) - 1)


def validations(stage: Mapping[str, Any], step: int) -> list[dict[str, Any]]:
    """A stage's validation points at a step."""
    points = [point for point in stage["curve"] if (point["split"], point["step"]) == ("valid", step)]
    return [{**point, "value": math.nan if point["value"] is None else point["value"]} for point in points]
