"""Learns assays one after another, a stage and a head for each, and predicts with those heads."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from trainers.data.assay import Assay, read_inputs
from trainers.data.examples import Example, Interleaved, Rows
from trainers.errors import InputError
from trainers.history import History
from trainers.inference import predict_examples
from trainers.learner import Learner
from trainers.loop import train_stage
from trainers.methods.base import Method, check_carried
from trainers.models.layers import LayerOptions
from trainers.models.manifest import HeadSpec, find_head, renamed
from trainers.objectives.supervised import Joint, head_objective
from trainers.probes import Probe
from trainers.seeding import seed_for
from trainers.settings import TrainOptions
from trainers.stage import Lesson, Stage


def split_rows(assay: Assay, split: str) -> pa.Table:
    return assay.rows.filter(pc.equal(assay.rows["split"], split))


def _add_head(learner: Learner, name: str, assay: Assay, seed: int) -> tuple[int, Rows]:
    """The new head's index, and the rows that it learns from."""
    train = Rows(split_rows(assay, "train"))
    spec = HeadSpec(name, assay.recipe, assay.classes)
    if not assay.classes:
        spec.mean, spec.scale = float(train.targets.mean()), float(train.targets.std())
    return learner.add_head(spec, seed_for("head", seed, len(learner.heads) + 1)), train


def joint_lesson(learner: Learner, assays: Mapping[str, Assay], seed: int) -> Lesson:
    """Adds a head for every assay, and gives one lesson in which they have equal shares."""
    heads, sources = zip(*(_add_head(learner, *named, seed) for named in assays.items()), strict=True)
    parts = [head_objective(learner, head) for head in heads]
    probes = [
        Probe(task, part, Rows(split_rows(assay, "valid")), selects=True)
        for part, (task, assay) in zip(parts, assays.items(), strict=True)
    ]
    return Lesson("+".join(assays), Joint(parts), Interleaved(sources), probes, heads[0] + 1)


def next_lesson(learner: Learner, assays: Mapping[str, Assay], seed: int) -> Lesson:
    """Adds a head for the last assay, and gives its lesson. The others have the heads before it."""
    name, assay = list(assays.items())[-1]
    new_head, train = _add_head(learner, name, assay, seed)
    number = new_head + 1  # So a model from an earlier study goes on where that one stopped.
    learner.head_specs = renamed(learner.head_specs, list(assays))
    probes = [
        Probe(task, head_objective(learner, head), Rows(split_rows(data, "valid")), selects=head == new_head)
        for head, (task, data) in enumerate(assays.items(), start=number - len(assays))
    ]
    return Lesson(name, head_objective(learner, new_head), train, probes, number)


def train_sequence(
    learner: Learner,
    assays: Mapping[str, Assay],
    options: TrainOptions,
    *,
    methods: Sequence[Method] = (),
    layers: LayerOptions | None = None,
    seed: int = 0,
) -> list[History]:
    """Trains `learner` in place on each assay in turn, as one run of a continual study does."""
    if known := [spec.name for spec in learner.head_specs if spec.name in assays]:
        raise InputError(f"This model already has a head for '{known[0]}'. Give the new task another name.")
    check_carried(methods, {method.name: method.state_dict() for method in methods})
    named, histories = list(assays.items()), []
    for end in range(1, len(named) + 1):
        lesson = next_lesson(learner, dict(named[:end]), seed)
        stage = Stage(
            **vars(lesson), options=options, methods=methods, layers=layers or LayerOptions(), seed=seed
        )
        histories.append(train_stage(learner, stage))
    return histories


def predict_file(
    learner: Learner, path: str | Path, task: str | None = None, *, input: str | None = None
) -> tuple[pa.Table, list[str]]:
    """The file's rows plus `prediction`, and notes on rows that were cut or left without one."""
    head = find_head(learner.head_specs, task)
    spec = learner.head_specs[head]
    inputs = read_inputs(str(path), spec.recipe, learner.encoder, input)
    if "prediction" in inputs.table.column_names:
        raise InputError(f"{path} already has a column 'prediction'. Rename it, so that it is not lost.")
    examples = [Example(tokens) for tokens in inputs.tokens if tokens is not None]
    values: list[Any] = predict_examples(learner, head_objective(learner, head), examples, "fp32").tolist()
    predicted = iter([spec.classes[int(value)] for value in values] if spec.classes else values)
    column = [None if tokens is None else next(predicted) for tokens in inputs.tokens]
    return inputs.table.append_column("prediction", pa.array(column)), inputs.notes
