"""Each fast path against the model's own code."""

import copy

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM

from tests.support import gradients, save_causal_lm, start_on_text
from trainers import Learner
from trainers.data.examples import Example
from trainers.loop import _Loop
from trainers.models import linear, token_sums
from trainers.models.kernels import use_fused_kernels


@pytest.mark.parametrize("lengths", [(9, 9, 9), (14, 5, 11), (7, 7, 12, 3, 3, 7), (1,)])
@pytest.mark.parametrize("all_tokens", [True, False])
def test_an_encoders_states_and_gradients_are_those_of_transformers(masked_lm, lengths, all_tokens):
    learner, plain = Learner.load(masked_lm, device="cpu"), AutoModelForMaskedLM.from_pretrained(masked_lm)
    random = np.random.default_rng(0)
    batch = learner.collate([Example(random.integers(5, 24, length)) for length in lengths])
    ours = learner(batch, all_tokens=all_tokens).states
    theirs = plain.base_model(input_ids=batch.tokens, attention_mask=batch.mask.long()).last_hidden_state
    ours, theirs = (states[batch.mask] if all_tokens else states[:, 0] for states in (ours, theirs))
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-5)
    direction = torch.from_numpy(random.normal(size=ours.shape)).float()
    for states in (ours, theirs):
        states.backward(direction)
    for own, other in zip(learner.network.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(own.grad, other.grad, atol=1e-4, rtol=1e-4)


def test_packing_keeps_each_blocks_states_and_each_rows_share_of_masked_tokens(esm):
    learner, plain = Learner.load(esm, device="cpu"), AutoModelForMaskedLM.from_pretrained(esm)
    rows = [np.random.default_rng(length).integers(5, 24, length) for length in (6, 13, 13, 4)]
    rows[1][2:6] = plain.config.mask_token_id
    batch = learner.collate(list(map(Example, rows)))
    ours = learner(batch, blocks=[1])
    theirs = plain.base_model(batch.tokens, batch.mask.long(), output_hidden_states=True)
    for own, other in ((ours.block_states[1], theirs.hidden_states[2]), (ours.states, theirs[0])):
        torch.testing.assert_close(own[batch.mask], other[batch.mask], atol=1e-5, rtol=1e-5)


def test_a_network_with_transformers_own_attention_is_not_packed(esm):
    ours, plain = Learner.load(esm, device="cpu"), Learner(AutoModelForMaskedLM.from_pretrained(esm), None)
    batch = ours.collate([Example(np.arange(5, 5 + length)) for length in (9, 4)])
    torch.testing.assert_close(ours(batch).token_states(), plain(batch).token_states())


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_llamas_logits_and_gradients_are_those_of_transformers(tmp_path, seed, frozen):
    exact = AutoModelForCausalLM.from_pretrained(save_causal_lm(tmp_path, "llama"), dtype=torch.float32)
    torch.manual_seed(seed)
    for weight in exact.parameters():
        weight.data += 0.1 * torch.randn_like(weight)  # Or every norm's weights would be 1.
    exact.model.layers[1].requires_grad_(not frozen)
    ours, tokens = copy.deepcopy(exact), torch.randint(3, 50, (seed + 1, 17))
    use_fused_kernels(ours)
    assert ours.model.layers[0].mlp(ours.model.embed_tokens(tokens)).grad_fn.name().startswith("_Gated")
    found = []
    for network in (ours, exact):
        output = network(tokens, labels=tokens)
        output.loss.backward()
        found.append([output.logits, *(weight.grad for weight in network.parameters())])
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-4)


@pytest.fixture
def onednn_everywhere(monkeypatch):
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    monkeypatch.setattr(linear, "ONEDNN_IS_FASTER", True)
    monkeypatch.setattr(linear, "FEWEST_PRODUCTS", 1)


@pytest.mark.parametrize("shape", [(70,), (1, 70), (33, 70), (3, 1, 70), (3, 41, 70)])
@pytest.mark.parametrize("outputs", [1, 90])
@pytest.mark.parametrize(("bias", "frozen"), [(True, False), (False, False), (True, True)])
def test_onednn_gives_a_linear_layers_values_in_full_precision(
    onednn_everywhere, shape, outputs, bias, frozen
):
    torch.manual_seed(0)
    ours = torch.nn.Linear(70, outputs, bias)
    ours.weight.requires_grad_(not frozen)
    exact = copy.deepcopy(ours).double()
    use_fused_kernels(ours)
    wide, direction = torch.randn(*shape[:-1], 140), torch.randn(outputs).expand(*shape[:-1], -1)
    found = []
    for layer in (ours, exact):
        states = wide.to(layer.weight.dtype)[..., ::2].requires_grad_()
        output = layer(states)
        leaves = [states, *(weight for weight in layer.parameters() if weight.requires_grad)]
        found.append([output, *torch.autograd.grad(output, leaves, direction.to(output.dtype))])
    assert found[0][0].grad_fn.name() == "_LinearBackward"
    torch.testing.assert_close(*found, atol=3e-5, rtol=1e-5, check_dtype=False)


def test_onednn_gives_a_causal_models_gradients(onednn_everywhere, causal_lm, monkeypatch):
    monkeypatch.setitem(token_sums.LOGITS_PER_CHUNK, "cpu", 2000)
    monkeypatch.setattr(linear, "_ROWS_ADDED_AT_ONCE", 50)
    found = []
    for enabled in (True, False):
        monkeypatch.setattr(linear, "ONEDNN_IS_FASTER", enabled)
        learner, stage = start_on_text(causal_lm, ragged=True)
        _Loop(learner.eval(), stage)._accumulate_gradients(stage.examples(0))
        found.append(gradients(learner))
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-4)
