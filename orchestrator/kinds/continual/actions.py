"""What the steps of a continual study do."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from pydantic import TypeAdapter

from analysis.continual import zero_shot
from analysis.continual.ridge import fit_ridge
from analysis.continual.scoring import predict_assays
from analysis.results import write_parquet
from orchestrator.execution.context import StepContext
from orchestrator.kinds.training import train_step
from trainers.continual import joint_lesson, next_lesson
from trainers.data import synthetic_assays
from trainers.data.assay import Assay, AssayOptions, read_assay
from trainers.data.encoding import SequenceEncoder
from trainers.data.examples import Rows
from trainers.data.paths import SYNTHETIC
from trainers.learner import Learner
from trainers.models.loading import load_config, load_tokenizer, max_tokens
from trainers.models.source import model_files
from trainers.settings import MicroBatchSize


def prepare_assay(context: StepContext, options: Mapping[str, Any], model: str) -> dict[str, Any]:
    if synthetic := options["path"].startswith(SYNTHETIC):
        generated = context.output / "synthetic.csv"
        with generated.create() as stream:
            pyarrow.csv.write_csv(synthetic_assays.generate_assay(options["path"]), stream)
        options = {**options, "path": str(generated)}
    with model_files(model) as folder:
        tokenizer = load_tokenizer(folder)
        encoder = SequenceEncoder(tokenizer, max_tokens(load_config(folder), tokenizer))
    assay = read_assay(TypeAdapter(AssayOptions).validate_python(options), encoder)
    assay.save(context.output)
    counts = {count["values"]: count["counts"] for count in assay.rows["split"].value_counts().to_pylist()}
    sizes = ", ".join(f"{counts[split]:,} {split}" for split in ("train", "valid", "test"))
    longest = pc.max(pc.list_value_length(assay.rows["tokens"])).as_py()
    size_note = f"{sizes} rows{', all synthetic' if synthetic else ''}."
    return {
        "notes": [size_note, *assay.notes],
        "warnings": assay.warnings,
        "synthetic": synthetic,
        "longest": longest,
    }


def _assays(context: StepContext, count: int) -> list[Assay]:
    return [Assay.load(context.input(f"assay-{index}")) for index in range(count)]


def train_task(context: StepContext, names: list[str], seed: int, **training: Any) -> dict[str, Any]:
    assays = dict(zip(names, _assays(context, len(names)), strict=True))
    return train_step(
        context,
        lambda learner: next_lesson(learner, assays, seed),
        names=names,
        seed=seed,
        **training,
    )


def train_jointly(context: StepContext, names: list[str], seed: int, **training: Any) -> dict[str, Any]:
    assays = dict(zip(names, _assays(context, len(names)), strict=True))
    return train_step(
        context, lambda learner: joint_lesson(learner, assays, seed), names=names, seed=seed, **training
    )


def score_stage(context: StepContext, tasks: int, micro_batch_size: MicroBatchSize) -> dict[str, Any]:
    learner = Learner.load(context.input("model") / "model", device=context.device)
    assays, started = _assays(context, tasks), time.perf_counter()
    write_parquet(predict_assays(learner, assays, micro_batch_size), context.output / "predictions.parquet")
    return {"classes": [assay.classes for assay in assays], "seconds": time.perf_counter() - started}


def score_ridge(context: StepContext) -> dict[str, Any]:
    assay = Assay.load(context.input("assay"))
    fit, held_out = fit_ridge(assay), pc.not_equal(assay.rows["split"], "train")
    _write_reference(context, assay.rows.filter(held_out), fit.predictions[held_out.to_numpy()])
    return {"scored": True, "remark": f"{fit.features} at strength {fit.strength:g}"}


def score_zero_shot(context: StepContext, model: str) -> dict[str, Any]:
    learner = Learner.load(context.model_folder(model), device=context.device)
    assay = Assay.load(context.input("assay"))
    rows = assay.rows.filter(pc.not_equal(assay.rows["split"], "train"))
    wildtype, variants = zero_shot.wildtype_tokens(learner, assay), [row.tokens for row in Rows(rows)]
    if why := zero_shot.obstacle(learner, wildtype, variants):
        return {"scored": False, "remark": why}
    _write_reference(context, rows, zero_shot.masked_marginals(learner, wildtype, np.stack(variants)))
    return {"scored": True, "remark": ""}


def _write_reference(context: StepContext, rows: pa.Table, predictions: np.ndarray) -> None:
    table = rows.select(["split", "item", "target"]).append_column("prediction", pa.array(predictions))
    write_parquet(table, context.output / "predictions.parquet")
