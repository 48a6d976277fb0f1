import copy

import pytest
import torch

from tests.support import start_on_text, start_second
from trainers import (
    AssayOptions,
    Ewc,
    Freeze,
    InputError,
    L2sp,
    Learner,
    Lora,
    Profile,
    Sdft,
    TrainOptions,
    read_assay,
    train_sequence,
)
from trainers.inference import predict_examples
from trainers.loop import train_stage
from trainers.models.layers import block_of


def changes(learner, model):
    before = Learner.load(model, device="cpu").network.state_dict()
    assert before.keys() == learner.network.state_dict().keys()
    moved = {name: weight - before[name] for name, weight in learner.network.state_dict().items()}
    return {name: change for name, change in moved.items() if change.abs().max() > 1e-6}


def test_all_stages_share_one_low_rank_update_which_is_merged_in(esm, assay_file):
    method = Lora(rank=2, alpha=6)
    learner, stage = start_second(esm, assay_file, [method], lr=1e-2)
    probe = stage.probes[0]
    before, seen = predict_examples(learner, probe.objective, probe.examples), {}
    history = train_stage(learner, stage, on_step=lambda _: seen.update(model=copy.deepcopy(learner)))
    assert history.curve[0]["value"] == pytest.approx(probe.objective.score(before, probe.examples))
    adapted, merged = (predict_examples(m, probe.objective, probe.examples) for m in (seen["model"], learner))
    assert merged == pytest.approx(adapted, abs=1e-4)
    adapters, moved = method.state_dict()["adapters"], changes(learner, esm)
    assert len(moved) == 3 * 6
    for name, change in moved.items():
        a, b = (adapters[name.replace(".weight", f".lora_{side}.default.weight")] for side in "AB")
        torch.testing.assert_close(change, 3 * b @ a, atol=1e-6, rtol=0)


def test_a_causal_model_is_saved_without_adapters(causal_lm, tmp_path):
    learner, stage = start_on_text(causal_lm, [Lora()])
    scores = [p["value"] for p in train_stage(learner, stage).curve if p["split"] == "valid"]
    assert scores[-1] < scores[0]
    learner.save(tmp_path)
    assert {block_of(name) for name in changes(Learner.load(tmp_path, device="cpu"), causal_lm)} == {
        0,
        1,
        2,
        3,
    }


def test_it_combines_with_other_methods_in_any_order(esm, assay_file):
    def trained(order):
        methods = [Sdft(), Freeze(), L2sp(), Ewc(examples=3), Profile(), Lora()][::order]
        learner, stage = start_second(esm, assay_file, methods, steps=3)
        train_stage(learner, stage)
        return changes(learner, esm)

    torch.testing.assert_close(moved := trained(1), trained(-1), atol=1e-5, rtol=0)
    assert {block_of(name) for name in moved} == {0, 2}


def test_a_sequence_refuses_ewc_state_that_was_made_on_other_weights(esm, assay_file):
    learner, ewc = Learner.load(esm, device="cpu"), Ewc(examples=2)
    assay = read_assay(AssayOptions(path=str(assay_file)), learner.encoder)
    train_sequence(learner, {"first": assay}, TrainOptions(steps=1), methods=[ewc])
    with pytest.raises(InputError, match="ewc state was made without lora"):
        train_sequence(learner, {"second": assay}, TrainOptions(steps=1), methods=[ewc, Lora()])
    assert [head.name for head in learner.head_specs] == ["first"]
