"""From a study's `sweep` block to the study of each trial, and the checks of that block."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache
from pkgutil import resolve_name
from typing import Any

from analysis.sweep.plots import Scale
from analysis.sweep.trials import settings_text, value_text
from orchestrator.sources import Sources
from orchestrator.steps import Plan, Run, Step, digest
from orchestrator.study.reading import StudyFile
from orchestrator.study.schema import Study
from orchestrator.study.sweep import Dimension
from orchestrator.sweep.scoring import Scoring
from orchestrator.workspace import Workspace
from trainers.errors import InputError, choices
from trainers.models.facts import ModelFacts

_FIXED = ("name", "kind", "resources", "sweep")
_MOST_CORNERS = 64

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Candidate:
    """The study at one point of the space, with the swept arm alone."""

    study: Study
    scoring: Scoring
    whole: Plan
    """All that `run` would do for it. Only the chosen trial does so."""
    plan: Plan
    """Only the steps that its validation scores need."""
    scored: list[Run]


class _SteadySources(Sources):
    """Every trial plans from the same files and revisions, which are looked up once."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.model, self.tokenizer = cache(self.model), cache(self.tokenizer)  # type: ignore[method-assign]


def _with_ancestors(steps: list[Step]) -> set[str]:
    keys: set[str] = set()
    while steps:
        if (step := steps.pop()).key not in keys:
            keys.add(step.key)
            steps += step.parents.values()
    return keys


def _inside(dimension: Dimension) -> list[float]:
    """A value that is no whole number, which a setting that counts will refuse."""
    bounds = dimension.uniform or dimension.loguniform
    return [bounds[0] + (bounds[1] - bounds[0]) / math.pi] if bounds else []


class Space:
    def __init__(self, file: StudyFile, workspace: Workspace) -> None:
        self.file, self.study = file, file.validated()
        self.workspace, self._sources = workspace, _SteadySources(workspace)
        if not self.study.sweep:
            raise InputError(
                f"{file.source} has no 'sweep' block. Add one, as in: sweep: "
                f"{{arm: {list(self.study.arms)[-1]}, space: {{train.lr: {{loguniform: [1e-5, 1e-3]}}}}}}"
            )
        self.sweep = self.study.sweep
        self._scoring: type[Scoring] = resolve_name(f"orchestrator.kinds.{self.study.kind}.sweep:KindScoring")
        arms = self._scoring.trained_arms(self.study)
        if (arm := self.sweep.arm) not in arms:
            raise InputError(f"sweep.arm: there is no arm '{arm}'. {choices(arm, arms)}")
        self._paths = {key: self._path(key, arms[arm]) for key in self.sweep.space}
        for first, second in itertools.permutations(self._paths, 2):
            if self._paths[first] == self._paths[second][: len(self._paths[first])]:
                raise InputError(f"sweep.space: '{first}' and '{second}' set the same key. Remove one.")
        self._start = {key: dimension.extremes[0] for key, dimension in self.sweep.space.items()}
        self.origin = self.candidate(self._start)
        self._probes = self._probe()

    def _path(self, key: str, arm: str) -> list[str]:
        """A key starts at the arm if arms have such a key, and else at the study."""
        parts = key.split(".")
        of_arm = list(type(self.study.arms[arm]).model_fields)
        of_study = [name for name in type(self.study).model_fields if name not in _FIXED]
        if parts[0] in _FIXED:
            raise InputError(f"sweep.space: '{key}' is the same for every trial. Remove it.")
        if "split" in parts:
            raise InputError(
                f"sweep.space: '{key}' would let trials learn each other's test data. Remove it."
            )
        if parts[0] not in of_arm + of_study:
            raise InputError(f"sweep.space: unknown key '{key}'. {choices(parts[0], of_arm + of_study)}")
        return ["arms", arm, *parts] if parts[0] in of_arm else parts

    @property
    def scales(self) -> dict[str, Scale]:
        return {
            key: list(map(value_text, own.choice)) if own.choice else "log" if own.loguniform else "linear"
            for key, own in self.sweep.space.items()
        }

    def _file_at(self, settings: Settings) -> StudyFile:
        file = self.file.with_value(["name"], f"{self.study.name[:75]}-best", "name")
        for key, value in settings.items():
            file = file.with_value(self._paths[key], value, f"sweep.space: {key}")
        source = f"{file.source}, with {settings_text(settings)} from sweep.space"
        return replace(file, source=source, raw={**file.raw, "sweep": None})

    def study_at(self, settings: Settings) -> Study:
        """With all its arms."""
        return self._file_at(settings).validated()

    def candidate(self, settings: Settings) -> Candidate:
        file, arm = self._file_at(settings), self.sweep.arm
        study = replace(file, raw=self._scoring.narrowed(file.raw, file.validated(), arm)).validated()
        scoring, whole = self._scoring(study, self.sweep.objective), study.plan(self._sources)
        needed = _with_ancestors(
            [step for run in whole.runs if run.arm == arm for step in scoring.steps(run)]
        )
        runs = [
            replace(run, steps=steps)
            for run in whole.runs
            if (steps := {name: step for name, step in run.steps.items() if step.key in needed})
        ]
        return Candidate(study, scoring, whole, replace(whole, runs=runs), [r for r in runs if r.arm == arm])

    def _corners(self) -> Iterator[Settings]:
        """Where settings clash, they do so at their ends. Of many corners, a seeded sample is taken."""
        extremes = [dimension.extremes for dimension in self.sweep.space.values()]
        draw = random.Random(0).choice
        sample = ([draw(values) for values in extremes] for _ in range(_MOST_CORNERS))
        few = math.prod(map(len, extremes)) <= _MOST_CORNERS
        for values in itertools.product(*extremes) if few else sample:
            yield dict(zip(self.sweep.space, values, strict=True))

    def _probe(self) -> list[tuple[Settings, Candidate]]:
        """Plans the study at the origin, along each setting and in the corners. Raises InputError."""
        if self.sweep.asha:
            self.origin.scoring.check_stopping()
        found: list[tuple[Settings, Candidate]] = [(self._start, self.origin)]
        for key, dimension in self.sweep.space.items():
            along = [{**self._start, key: value} for value in [*dimension.extremes[1:], *_inside(dimension)]]
            found += [(settings, self.candidate(settings)) for settings in along]
        found += [(settings, self.candidate(settings)) for settings in self._corners()]
        for key, dimension in self.sweep.space.items():
            if len(dimension.extremes) > 1 and not self._matters(key, found):
                raise InputError(
                    f"sweep.space: '{key}' changes nothing that decides the validation scores of "
                    f"'{self.sweep.arm}'. Remove it, or sweep an arm that uses it."
                )
        return found

    def _matters(self, key: str, probes: list[tuple[Settings, Candidate]]) -> bool:
        steps_by_rest: dict[str, set[str]] = {}
        for settings, candidate in probes:
            rest = repr([value for other, value in settings.items() if other != key])
            if steps_by_rest.setdefault(rest, candidate.plan.keys) != candidate.plan.keys:
                return True
        return False

    def check_against_model(self) -> None:
        """With what has been prepared so far. A trial that needs other preparation is checked in its turn."""
        prepared = cache(lambda key: (finished := self.workspace.finished(key)) and finished.result)
        for settings, candidate in self._probes:
            steps = candidate.plan.preparation
            if inspected := prepared(steps[0].key):
                results = {step.key: prepared(step.key) for step in steps if prepared(step.key) is not None}
                try:
                    candidate.plan.check(ModelFacts(**inspected["facts"]), results)
                except InputError as error:
                    raise InputError(f"sweep.space: with {settings_text(settings)}: {error}") from error

    @property
    def identity(self) -> str:
        """Of a search that more trials may extend. The probes' steps stand for the study and its data."""
        sweep = {**asdict(self.sweep), "trials": None, "parallel": None, "order": list(self.sweep.space)}
        steps = [sorted(candidate.plan.keys) for _, candidate in self._probes]
        return digest([{**sweep, "objective": self.origin.scoring.objective.name}, steps])
