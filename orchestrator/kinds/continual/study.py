"""`kind: continual`: one model learns several assays in turn."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from analysis.continual.sequence import RIDGE
from orchestrator.kinds.base_model import inspection_step
from orchestrator.kinds.continual.audit import audit_step
from orchestrator.kinds.continual.inheritance import check_inheritance
from orchestrator.kinds.continual.planner import Planner
from orchestrator.sources import PinnedModel, Sources
from orchestrator.steps import Action, Plan, Step
from orchestrator.study.schema import Arm, Name, Study, refuse_repeats, resolve_path
from trainers.data import synthetic_assays
from trainers.data.assay import AssayOptions
from trainers.data.paths import SYNTHETIC
from trainers.errors import InputError, choices
from trainers.models.facts import ModelFacts
from trainers.models.source import locate_model
from trainers.storage import Location

_HERE = "orchestrator.kinds.continual"
PREPARE_ASSAY = Action("prepare", f"{_HERE}.actions:prepare_assay", "assay/1")
_REPORT = Action("report", f"{_HERE}.report:findings", "continual-report/2")


class ContinualArm(Arm):
    schedule: Literal["sequential", "joint", "separate"] = "sequential"


class ContinualStudy(Study):
    arms: Annotated[dict[Name, ContinualArm], Field(min_length=1)]  # type: ignore[assignment]
    tasks: Annotated[dict[Name, AssayOptions], Field(min_length=1)]
    orders: list[Annotated[list[Name], Field(min_length=1)]] = Field(default_factory=list)
    audit: bool = False

    @model_validator(mode="after")
    def _check_orders(self) -> "ContinualStudy":
        self.orders = self.orders or [list(self.tasks)]
        refuse_repeats((">".join(order) for order in self.orders), "'orders'")
        for order in self.orders:
            refuse_repeats(order, f"The order {'>'.join(order)}")
            if unknown := [task for task in order if task not in self.tasks]:
                raise InputError(
                    f"orders: there is no task '{unknown[0]}'. {choices(unknown[0], self.tasks)}"
                )
        return self

    @model_validator(mode="after")
    def _check_schedules(self) -> "ContinualStudy":
        if RIDGE in self.arms:
            raise InputError(f"arms.{RIDGE}: results use '{RIDGE}' for the ridge floor. Rename the arm.")
        for name, arm in self.arms.items():
            for method in arm.chosen_methods:
                if method.carries_tasks and arm.schedule != "sequential":
                    raise InputError(
                        f"arms.{name}: '{method.name}' protects earlier tasks, and "
                        f"'schedule: {arm.schedule}' has none. Remove the method or the schedule."
                    )
        return self

    def criteria(self) -> dict[str, float]:
        return {"final_average": 1, "plasticity": 0, "retention": 0}

    def resolve_paths(self, folder: Location) -> None:
        super().resolve_paths(folder)
        for name, task in self.tasks.items():
            if not task.path.startswith(SYNTHETIC):
                self.tasks[name] = replace(task, path=resolve_path(task.path, folder))

    def plan(self, sources: Sources) -> Plan:
        used = [name for name in self.tasks if any(name in order for order in self.orders)]
        contents = {name: self._content(name, sources) for name in used}
        base = sources.model(self.model)
        data = {name: self._assay_step(name, contents[name], base) for name in used}
        planner = Planner(self, base, data)
        runs = [
            planner.run(arm, order, seed) for seed in self.seeds for order in self.orders for arm in self.arms
        ]

        def check(model: ModelFacts, prepared: Mapping[str, Any]) -> list[str]:
            lengths = [prepared[step.key]["longest"] for step in data.values() if step.key in prepared]
            self.check_methods(replace(model, positions=min(lengths, default=model.positions)))
            inherited = check_inheritance(locate_model(base.name), used, self.arms) if sources.reads else []
            return inherited + [
                f"The task '{name}' is in no order, so it is not learnt."
                for name in self.tasks
                if name not in used
            ]

        audits = [audit_step(name, step) for name, step in data.items()] if self.audit else []
        return Plan([inspection_step(base), *data.values(), *audits], runs, _REPORT, check)

    def _content(self, name: str, sources: Sources) -> str:
        path = self.tasks[name].path
        try:
            if path.startswith(SYNTHETIC):
                synthetic_assays.check_name(path)
                return f"{path}/{synthetic_assays.VERSION}"
            return sources.content(Location(path))
        except InputError as error:
            raise InputError(f"tasks.{name}.path: {error}") from error

    def _assay_step(self, name: str, content: str, base: PinnedModel) -> Step:
        options = asdict(self.tasks[name])
        deciding = {**options, "path": None, "content": content, "model": base.identity}
        return Step(PREPARE_ASSAY, f"task {name}", deciding, {"options": options, "model": base.name})
