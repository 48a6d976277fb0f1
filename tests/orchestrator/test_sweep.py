"""Sweeps through the command line and real MLflow. All but the last have a plain stand-in for Ray Tune."""

import csv
import itertools
import json
import sys
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
from mlflow import MlflowClient

from orchestrator.bundled import bundled_studies
from orchestrator.sources import Sources, UnreadSources
from orchestrator.study.reading import read_study, read_study_file
from orchestrator.sweep import space
from orchestrator.sweep.desk import DONE, RUNG, RUNG_SCORE, SETTLED, News
from orchestrator.workspace import Workspace
from tests.orchestrator import test_leakage
from tests.orchestrator.support import holdover_process, refused, write_experts_study, write_study
from tests.support import save_causal_lm


@pytest.fixture
def heard(monkeypatch):
    """Tries the grid in turn, and stops a trial that is behind any other. Gives all that it was told."""
    told = []

    class InlineSearch:
        def __init__(self, sweep, higher_is_better, earlier, rungs, parallel, records):
            grid = itertools.product(*(dimension.extremes for dimension in sweep.space.values()))
            points = [dict(zip(sweep.space, values, strict=True)) for values in grid][: sweep.count]
            self.left, self.sign = list(enumerate(points, start=1)), 1 if higher_is_better else -1
            self.busy, self.best = False, {}

        def exchange(self, reports, patience):
            news = News()
            for trial, report in reports:
                told.append((trial, report))
                if report.get(DONE):
                    self.busy = False
                    continue
                merit = self.sign * report[RUNG_SCORE]
                self.best[report[RUNG]] = max(merit, self.best.get(report[RUNG], merit))
                if merit < self.best[report[RUNG]] and not report[SETTLED]:
                    self.busy, news.stopped = False, [trial]
            if not self.busy and not news.stopped:
                news.over = not self.left
                self.busy, news.proposed, self.left = True, dict(self.left[:1]), self.left[1:]
            return news

    monkeypatch.setitem(sys.modules, "orchestrator.sweep.search", SimpleNamespace(Search=InlineSearch))
    return told


def table(workspace, name="trials.csv", study="tiny"):
    with (workspace / "studies" / study / "sweep" / name).open() as file:
        return list(csv.DictReader(file))


def mlflow_runs(workspace):
    client = MlflowClient(f"sqlite:///{workspace}/mlflow.db")
    found = client.search_runs([client.get_experiment_by_name("holdover").experiment_id])
    return {run.info.run_id: run for run in found}


def test_a_continual_sweep_stops_on_forgetting_resumes_and_hands_its_best_to_run(
    esm, tmp_path, workspace, holdover, heard
):
    tasks = {"a": {"path": "a.csv"}, "b": {"path": "b.csv", "objective": "classification"}}
    sweep = {"arm": "sdft", "asha": True, "trials": 2, "space": {"train.lr": {"choice": [5e-3, 1e-8, 4e-3]}}}
    study = write_study(tmp_path, esm, tasks=tasks | {"c": {"path": "c.csv"}}, sweep=sweep)
    outcome = holdover("sweep", study, "--workspace", workspace)
    assert outcome.status == 0, outcome
    assert outcome.trained == ["stage 1 (a)", "stage 2 (b)", "stage 3 (c)", "stage 1 (a)", "stage 2 (b)"]
    best, stopped = table(workspace)
    assert (best["chosen"], stopped["status"], stopped["objective"]) == ("True", "stopped", "")
    [summary] = [row for row in table(workspace, "chosen/summary.csv") if row["arm"] == "sdft"]
    assert float(best["objective"]) == pytest.approx(float(summary["valid_final_average"]), abs=1e-6)
    assert sum(step.label.startswith("scores after") for step in outcome.steps) == 3  # The chosen alone.
    assert "Retention against plasticity" in (workspace / "studies/tiny/sweep/report.html").read_text()

    runs = mlflow_runs(workspace)
    parents = {run_id: run.data.tags.get("mlflow.parentRunId") for run_id, run in runs.items()}
    for row, status in ((best, "FINISHED"), (stopped, "KILLED")):
        trial = runs[row["mlflow_run_id"]]
        [child] = [runs[run_id] for run_id, parent in parents.items() if parent == trial.info.run_id]
        assert trial.info.status == child.info.status == status
        assert float(trial.data.params["train.lr"]) == float(row["train.lr"])
        assert runs[parents[trial.info.run_id]].info.run_name == "tiny · sweep"
        assert any(name.startswith("test/") for name in child.data.metrics) == (row is best)

    again = holdover("sweep", study, "--workspace", workspace)
    assert (again.status, again.steps) == (0, []) and "Ray is up" not in again.out
    assert table(workspace) == [best, stopped]
    assert mlflow_runs(workspace).keys() == runs.keys()

    chosen = workspace / "studies/tiny/sweep/best.yaml"
    assert read_study(str(chosen)).arms["sdft"].train.lr == 5e-3
    assert read_study(str(chosen)).arms["sft"].train.lr == 2e-3
    planned = read_study(str(chosen)).plan(Sources(Workspace(workspace)))
    [tuned] = [run for run in planned.runs if run.arm == "sdft"]
    assert all(Workspace(workspace).finished(step.key) for step in tuned.steps.values())

    heard.clear()
    longer = holdover("sweep", study, "--workspace", workspace, "--set", "sweep.trials=3")
    assert longer.status == 0 and longer.trained.count("stage 1 (a)") == 1
    assert [(n, r[SETTLED]) for n, r in heard if RUNG in r] == [(1, True), (2, True), (3, False)]


def test_a_trial_that_holds_out_other_rows_fails(esm, tmp_path, workspace, holdover, heard):
    tasks = [{"a": {"path": "a.csv", "split": {"by": "random", "seed": seed}}} for seed in (0, 1)]
    sweep = {"arm": "sft", "search": "grid", "space": {"tasks": {"choice": tasks}}}
    outcome = holdover("sweep", write_study(tmp_path, esm, sweep=sweep), "--workspace", workspace)
    assert (outcome.status, outcome.trained) == (0, ["stage 1 (a)"]), outcome
    assert "hold out other rows" in table(workspace)[1]["message"]


def test_a_search_in_which_no_trial_finishes_keeps_the_earlier_best(
    esm, tmp_path, workspace, holdover, heard, monkeypatch
):
    def swept(lr):
        sweep = {"arm": "sft", "search": "grid", "space": {"train.lr": {"choice": [lr, 2 * lr]}}}
        study = write_study(tmp_path, esm, tasks={"a": {"path": "a.csv"}}, sweep=sweep)
        outcome = holdover("sweep", study, "--workspace", workspace)
        return outcome, (workspace / "studies/tiny/sweep/best.yaml").read_text()

    _, before = swept(1e-3)
    monkeypatch.setattr("orchestrator.kinds.continual.sweep.KindScoring.of_run", lambda *_: {})
    failed, after = swept(2e-3)
    assert after == before and (workspace / "studies/tiny/sweep/chosen/report.html").exists()
    assert failed.status != 0 and "those of an earlier search" in " ".join(failed.err.split())


def test_searches_that_differ_beyond_their_first_point_have_their_own_journals(esm, tmp_path):
    def identity(method, first):
        sweep = {"arm": "sft", "space": {"methods": {"choice": [{}, {method: None}]}}}
        study = write_study(tmp_path, esm, sweep=sweep, layers={"first": first, "last": 0})
        return space.Space(read_study_file(str(study)), Workspace(tmp_path)).identity

    assert len({identity(*own) for own in [("ewc", 0), ("l2sp", 0), ("l2sp", 1), ("l2sp", 1)]}) == 3


def test_trials_of_a_derived_model_share_its_training(tmp_path, workspace, holdover, heard):
    sweep = {"arm": "dense-reverted", "search": "grid", "space": {"layers.first": {"choice": [0, 1]}}}
    model = save_causal_lm(tmp_path / "model", "gpt2")
    study = write_experts_study(tmp_path, model, sweep=sweep, benchmarks={})
    outcome = holdover("sweep", study, "--workspace", workspace)
    assert (outcome.status, outcome.trained) == (0, ["training"]), outcome
    best = min(table(workspace), key=lambda row: float(row["objective"]))
    roles = [float(best[f"valid/{role}/perplexity"]) for role in ("trained", "held_out", "retain")]
    assert best["chosen"] == "True"
    assert float(best["objective"]) == pytest.approx((roles[0] * roles[1] * roles[2]) ** (1 / 3))
    [summary] = [row for row in table(workspace, "chosen/summary.csv") if row["arm"] == "dense-reverted"]
    assert roles[0] == pytest.approx(float(summary["trained/perplexity_valid"]))


def test_a_leakage_sweep_chooses_on_validation_sensitivity(tmp_path, workspace, holdover, heard):
    sweep = {"arm": "clean", "search": "grid", "space": {"annotate.steps": {"choice": [1, 60]}}}
    annotate = {"encoder": "trained", "batch_size": 8, "lr": 1e-2, "steps": 1, "snapshots": 0}
    study = test_leakage.write_study(tmp_path, sweep=sweep, annotate=annotate)
    outcome = holdover("sweep", study, "--workspace", workspace)
    assert (outcome.status, outcome.trained) == (0, ["pretraining", "annotator", "annotator"]), outcome
    [best] = [row for row in table(workspace) if row["chosen"] == "True"]
    results = pq.read_table(workspace / "studies/tiny/sweep/chosen/results.parquet").to_pylist()
    wanted = {"arm": "clean", "split": "valid", "metric": "sensitivity", "step": None, "evalue": None}
    [row] = [row for row in results if wanted.items() <= row.items()]
    assert float(best["objective"]) == pytest.approx(row["value"])


@pytest.mark.parametrize(
    ("changes", "causes"),
    [
        (None, ["has no 'sweep' block"]),
        ({"arm": "sdtf"}, ["sweep.arm", "Did you mean 'sdft'"]),
        ({"space": {}}, ["'space' is empty"]),
        ({"space": {"method.sdft.beta": {"choice": [1]}}}, ["unknown key", "Did you mean 'methods'"]),
        ({"space": {"methods.sdft.betta": {"choice": [1]}}}, ["unknown key", "Did you mean 'beta'"]),
        ({"space": {"train.lr": {"uniform": [2, 1]}}}, ["sweep.space.train.lr", "is empty"]),
        ({"space": {"train.lr": {"choice": []}}}, ["'choice' is empty"]),
        ({"space": {"train.lr": {"loguniform": [0, 1]}}}, ["above 0"]),
        ({"space": {"train.lr": {"normal": [0, 1]}}}, ["unknown key 'sweep.space.train.lr.normal'"]),
        ({"space": {"train.steps": {"uniform": [5, 9]}}}, ["train.steps", "integer"]),
        ({"space": {"methods.sdft.beta": {"uniform": [0.5, 2]}}}, ["methods.sdft.beta = 2", "at most 1"]),
        ({"space": {"layers.first": {"choice": [0, 1]}}}, ["'layers.first' changes nothing"]),
        ({"space": {"resources.cpus": {"choice": [1, 2]}}}, ["same for every trial"]),
        ({"space": {"train": {"choice": [{}]}, "train.lr": {"choice": [1]}}}, ["set the same key"]),
        (
            {
                "space": {
                    "methods.ewc": {"choice": [None, {}]},
                    "schedule": {"choice": ["sequential", "joint"]},
                }
            },
            ["schedule = joint", "protects earlier tasks"],
        ),
        (
            {"space": {"methods.l2sp": {"choice": [{}]}, "layers.first": {"choice": [0, 50]}}},
            ["sweep.space", "layers.first = 50"],
        ),
        ({"space": {"tasks.a.split.seed": {"randint": [0, 9]}}}, ["each other's test data"]),
        ({"search": "grid"}, ["a grid needs a 'choice' for 'train.lr'"]),
        ({"objective": "test/final_average"}, ["not on validation data"]),
        ({"objective": "ood_accuracy"}, ["not on validation data"]),
        ({"objective": "final_avrage"}, ["Did you mean 'final_average'"]),
        ({"objective": "plasticity", "asha": True}, ["does not show forgetting"]),
    ],
)
def test_a_bad_sweep_is_refused_before_ray_starts(esm, tmp_path, holdover, changes, causes):
    sweep = changes and {"arm": "sdft", "space": {"train.lr": {"uniform": [0.1, 1]}}, **changes}
    study = write_study(tmp_path, esm, sweep=sweep, layers={"last": 0})
    outcome = holdover("sweep", study, "--workspace", tmp_path / "w")
    refused(outcome, *causes)
    assert not (tmp_path / "w/mlflow.db").exists()


@pytest.mark.parametrize("name", bundled_studies())
def test_every_bundled_study_with_a_method_has_a_sound_sweep(name, tmp_path, monkeypatch):
    monkeypatch.setattr(space, "_SteadySources", UnreadSources)
    monkeypatch.setattr(space, "_MOST_CORNERS", 2)
    file = read_study_file(name)
    study = file.validated()
    if study.sweep or any(arm.chosen_methods for arm in study.arms.values()):
        probes = space.Space(file, Workspace(tmp_path))._probes
        assert {run.arm for _, candidate in probes for run in candidate.plan.runs} == {study.sweep.arm}


def test_on_ray_a_stopped_trial_frees_its_cores_and_a_failed_one_is_recorded(workspace, holdover):
    hopeless = {"lr": 1e-9, "steps": 12_000, "eval_every": 3000, "log_every": 3000}
    sweep = {"arm": "a", "search": "grid", "asha": True, "parallel": 1}
    sweep["space"] = {"train": {"choice": [{}, hopeless, {"lr": 1e30}]}}
    settings = [
        "arms={a: }",
        "seeds=[0]",
        "conflict.schedules=[single]",
        "train.steps=160",
        "resources.cpus=2",
    ]
    flags = ["--workspace", workspace, *(f"--set={s}" for s in [*settings, f"sweep={json.dumps(sweep)}"])]
    assert holdover("run", "gapt-conflict", *flags).trained == ["training"]  # The first trial reuses this.

    outcome = holdover_process("sweep", "gapt-conflict", *flags)
    assert (outcome.status, outcome.err) == (0, ""), outcome
    trials = table(workspace, study="gapt-conflict")
    assert [row["status"] for row in trials] == ["finished", "stopped", "failed"]
    assert "NaN" in trials[2]["message"]
    runs = mlflow_runs(workspace)
    assert [runs[row["mlflow_run_id"]].info.status for row in trials] == ["FINISHED", "KILLED", "FAILED"]
    assert len(list(workspace.glob("artifacts/*/artifacts/stage-1/result.json"))) == 1
    assert not [*workspace.glob("steps/*/checkpoints"), *workspace.glob("ray/tune-*")]

    again = holdover("sweep", "gapt-conflict", *flags)
    assert "0 of 3 trials to run" in again.out and (again.status, again.steps) == (0, [])
