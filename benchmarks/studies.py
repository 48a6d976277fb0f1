"""What a study costs beside its training, and how planning and reading grow."""

import json
import os
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measure import HOLDOVER, command_cost, data_folder, interleaved, show_ratio
from benchmarks.training import ESM

TASKS = {"aav": {"input": "mutated_region"}, "stability": {}, "gb1": {"crop": (1, 56)}}
ORDERS = [["aav", "stability", "gb1"], ["gb1", "aav", "stability"], ["stability", "gb1", "aav"]]


def _study_file(folder: Path, **keys: object) -> Path:
    tasks = {name: {"path": f"{data_folder()}/protein/{name}.csv.gz", **own} for name, own in TASKS.items()}
    study = {"name": "timed", "kind": "continual", "model": ESM, "tasks": tasks, "orders": ORDERS}
    study["arms"] = {"sft": {}, "sdft": {"methods": {"sdft": {}}}}
    study["train"] = {"steps": 200, "batch_size": 16, "lr": 2e-4, "eval_every": 100}
    (file := folder / "study.yaml").write_text(json.dumps(study | keys))
    return file


def overhead(folder: Path, rounds: int) -> None:
    """One run of the three-assay study, against the time that its loops and its scoring measure."""
    workspace = folder / "workspace"
    whole = command_cost(*HOLDOVER, "run", _study_file(folder), "--workspace", workspace).seconds

    def seconds(steps: str) -> float:
        results = workspace.glob(f"artifacts/**/{steps}-*/result.json")
        return sum(json.loads(file.read_text())["seconds"] for file in results) / min(os.cpu_count(), 6)

    loops = seconds("stage")
    for name, bare in (("its loops", loops), ("its loops and scoring", loops + seconds("scores"))):
        print(f"The whole study: {whole / bare:.2f}× {name}; {whole:.0f} s against {bare:.0f} s")


def planning(folder: Path, rounds: int) -> None:
    def plan(runs: int):
        file = _study_file(folder, orders=ORDERS[:1], seeds=list(range(runs // 2)))
        return command_cost(*HOLDOVER, "plan", file, "--workspace", folder / "workspace")

    costs = interleaved({str(runs): partial(plan, runs) for runs in (100, 1000)}, rounds)
    show_ratio("Planning 100 runs, against 1,000", *costs.values())


def reading(folder: Path, rounds: int) -> None:
    random, contenders = np.random.default_rng(0), {}
    for rows in (100_000, 1_000_000):
        letters = random.choice(np.frombuffer(b"ACDEFGHIKLMNPQRSTVWY", np.uint8), (rows, 50))
        lines = (f"{row.tobytes().decode()},{random.random():.4f}\n" for row in letters)
        (file := folder / f"{rows}.csv").write_text("sequence,target\n" + "".join(lines))
        study = {"name": "timed", "kind": "continual", "model": ESM, "tasks": {"assay": {"path": str(file)}}}
        (file := file.with_suffix(".yaml")).write_text(json.dumps(study | {"arms": {"sft": {}}}))
        contenders[str(rows)] = partial(command_cost, *HOLDOVER, "plan", file, "--workspace", folder / "none")
    costs = interleaved(contenders, rounds)
    show_ratio("Reading, checking and tokenising 100,000 rows, against a million", *costs.values())
