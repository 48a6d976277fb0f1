"""Carries out the trials that the search proposes, and keeps the journal from which a sweep resumes."""

from collections.abc import Callable, Collection
from dataclasses import asdict
from functools import partial
from typing import Any

from analysis.report.wording import number
from analysis.sweep.trials import Status, Trial, settings_text
from orchestrator.display import console
from orchestrator.driver import Driver
from orchestrator.execution.preparation import prepare
from orchestrator.sweep.desk import DONE, OBJECTIVE, RUNG, RUNG_SCORE, SETTLED, Report
from orchestrator.sweep.space import Candidate, Space
from orchestrator.tracking.store import mlflow_key
from trainers.errors import InputError

_IDLE_SECONDS = 0.2
_MLFLOW_STATUS = {"running": "RUNNING", "finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}


class Trials:
    def __init__(self, space: Space, driver: Driver, claim: Callable[[Collection[str]], None]) -> None:
        origin = space.origin
        self.space, self.driver, self._claim = space, driver, claim
        self.objective, self._key = origin.scoring.objective, space.identity
        self._sources = {step.label: step for step in origin.plan.preparation}
        self._rungs = origin.scoring.stopping_points(origin.scored) if space.sweep.asha else 0
        self._journal = driver.workspace.root / "sweeps" / f"{self._key}.json"
        records = self._journal.read_json() if self._journal.exists() else []
        self._known = {record["number"]: Trial(**record) for record in records}
        self._live: dict[int, Candidate] = {}
        self._settled_rungs: dict[int, int] = {}
        """By trial that Tune waits for: how many of its rungs it has passed before."""
        self._told: dict[int, int] = {}

    @property
    def all(self) -> list[Trial]:
        return [trial for n, trial in sorted(self._known.items()) if n <= self.space.sweep.count]

    def complete(self) -> None:
        """Returns when every trial has finished, failed or been stopped."""
        sweep, trials = self.space.sweep, self.all
        settled = [trial for trial in trials if self._recall(trial)]
        console.print(
            f"{self.space.study.name}: {sweep.count - len(settled)} of {sweep.count} trials to run."
        )
        if len(settled) == sweep.count:
            return
        size = self.driver.size
        from orchestrator.sweep.search import Search  # Only now: Ray reads its settings on import.

        # Tune numbers trials in order, so after a gap the journal's are no longer its own.
        earlier = [trial.settings for index, trial in enumerate(trials, start=1) if trial.number == index]
        parallel = sweep.parallel or size.slots // size.workers
        records = self.driver.workspace.root / "ray"
        search = Search(sweep, self.objective.higher_is_better, earlier, self._rungs, parallel, records)
        busy = False
        while not (news := search.exchange(self._reports(), 0 if busy else _IDLE_SECONDS)).over:
            for trial, settings in sorted(news.proposed.items()):
                self._admit(trial, settings)
            for trial in news.stopped:
                self._stop(self._known[trial])
            busy = self.driver.advance(self.driver.ledger.missing_jobs())
            for trial in list(self._live):
                self._follow(self._known[trial])
        while self.driver.advance([]):  # Until the last stopped run has ended.
            pass

    def _recall(self, trial: Trial) -> bool:
        """Takes in a trial of the journal, and says whether its outcome stands."""
        try:
            plan = self.space.candidate(trial.settings).plan
        except InputError:
            plan = None
        whole = plan is not None and all(map(self.driver.workspace.finished, plan.keys))
        if not {"finished": whole, "stopped": True, "failed": trial.repeats}.get(trial.status):
            trial.status, trial.scores, trial.message = "running", {}, ""
            return False
        self._track(trial)
        if plan:
            self.driver.tracker.add(plan, trial.mlflow_run_id)
            for run in plan.runs:
                self.driver.tracker.close(self.driver.tracker.ids[run], _MLFLOW_STATUS[trial.status])
        return True

    def _admit(self, index: int, settings: dict[str, Any]) -> None:
        if index not in self._known or self._known[index].settings != settings:
            self._known[index] = Trial(index, settings)
        trial = self._known[index]
        self._settled_rungs[index], self._told[index] = len(trial.rungs), 0
        if trial.status != "running":
            return
        console.print(f"trial {index}: {settings_text(settings)}")
        self._track(trial)
        try:
            candidate = self.space.candidate(settings)
            self._claim(candidate.plan.keys)
            prepare(candidate.plan, self.driver.workspace)
            self._check_held_out(candidate)
        except InputError as error:
            return self._end(trial, "failed", str(error))
        self._live[index] = candidate
        self.driver.add(candidate.plan, trial.mlflow_run_id, f"trial {index} · ")

    def _check_held_out(self, candidate: Candidate) -> None:
        held_out = partial(candidate.scoring.held_out, workspace=self.driver.workspace)
        for step in candidate.plan.preparation:
            first = self._sources.setdefault(step.label, step)
            if first.key != step.key and held_out(first) != held_out(step):
                raise InputError(
                    f"{step.label}: these settings hold out other rows, so trials would learn each other's "
                    "test data. Give the file a split column, and drop no row."
                )

    def _follow(self, trial: Trial) -> None:
        candidate, ledger = self._live[trial.number], self.driver.ledger
        runs, scoring = candidate.plan.runs, candidate.scoring
        if self._rungs and len(rungs := scoring.rungs(candidate.scored, ledger)) > len(trial.rungs):
            trial.rungs = rungs[: self._rungs]
            self._track(trial)
        if failed := [run for run in runs if ledger.failure_of(run)]:
            why = f"{failed[0].label} failed in {ledger.failure_of(failed[0])}"
            self._end(trial, "failed", why, any(map(ledger.would_fail_again, failed)))
        elif all(map(ledger.is_complete, runs)):
            if self.objective.name in (scores := scoring.of_trial(candidate.scored, ledger)):
                trial.scores = scores
                self._end(trial, "finished", "")
            else:
                why = f"Its validation {self.objective.title} is undefined, as when predictions are constant."
                self._end(trial, "failed", why, repeats=True)

    def _stop(self, trial: Trial) -> None:
        self._told.pop(trial.number, None)
        if trial.number in self._live:  # Or it finished before the word came, and so keeps its result.
            so_far = f"{self.objective.title} so far, {number(trial.rungs[-1])}"
            self._end(trial, "stopped", f"Its validation {so_far}, was behind that of the other trials.")

    def _end(self, trial: Trial, status: Status, message: str, repeats: bool = False) -> None:
        trial.status, trial.message, trial.repeats = status, message, repeats
        if candidate := self._live.pop(trial.number, None):
            stages = map(self.driver.ledger.result_so_far, candidate.plan.distinct("train").values())
            trial.seconds = sum(stage["seconds"] for stage in stages if stage)
            self.driver.withdraw(candidate.plan)
        self._track(trial)
        outcome = message or f"Validation {self.objective.title}: {number(trial.scores[self.objective.name])}"
        console.print(f"trial {trial.number}: {status}. {outcome}")

    def _track(self, trial: Trial) -> None:
        tracker = self.driver.tracker
        trial.mlflow_run_id = tracker.add_trial(self._key, trial.number, trial.settings)
        scores = {mlflow_key("valid", *name.split("/")): value for name, value in trial.scores.items()}
        tracker.log_trial(trial.mlflow_run_id, _MLFLOW_STATUS[trial.status], trial.message, scores)
        self._journal.write_json([asdict(known) for _, known in sorted(self._known.items())])

    def _reports(self) -> list[tuple[int, Report]]:
        """What Tune has yet to hear. A resumed search hears of earlier trials too, and learns from them."""
        reports: list[tuple[int, Report]] = []
        for index, told in list(self._told.items()):
            trial = self._known[index]
            ended = trial.status != "running"
            for rung, score in enumerate(trial.rungs[told:], start=told + 1):
                settled = ended or rung <= self._settled_rungs[index]
                if score is not None:
                    reports.append((index, {RUNG: rung, RUNG_SCORE: score, SETTLED: settled}))
            self._told[index] = len(trial.rungs)
            if ended:
                final = {OBJECTIVE: trial.scores[self.objective.name]} if trial.scores else {}
                reports.append((index, {DONE: True, **final}))
                del self._told[index]
        return reports
