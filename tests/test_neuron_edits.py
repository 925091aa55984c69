"""Neurons in whole answers and logs, their effect on the repeat, and edits of the weights."""

import json
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from ditto import DittoError, RepetitionNeuronCallback, find_repetition_neurons, scale
from ditto.data.examples import Prompt
from ditto.data.vocabulary import Vocabulary
from ditto.generation.decoding import Decoding
from ditto.generation.local import LocalGenerator
from ditto.models.packed_model import can_pack
from ditto.neurons.edits import scale_in_weights
from ditto.neurons.effects import mean_effects
from ditto.neurons.interventions import changing_while_writing
from ditto.neurons.looping_texts import Text
from ditto.neurons.study import study_of
from tests import tiny

ANSWERS = replace(tiny.NEURONS, answer_tokens=150, texts=1, intervention_texts=1, greedy_tokens=150)
COPY = "The cat sat on the mat. "
LOGGED = [{"role": "user", "content": "Tell me."}, {"role": "assistant", "content": "Well. " + COPY * 12}]


def logits_of(net, tokens):
    if net.config.is_encoder_decoder:
        return net(input_ids=torch.tensor([[5, 6]]), labels=torch.tensor([tokens])).logits[0, 1:]
    return net(input_ids=torch.tensor([tokens])).logits[0, :-1]


@pytest.mark.parametrize("family", ["gpt2", "llama", "t5"])
def test_an_effect_is_the_slope_of_the_repeats_odds(family):
    net, text = tiny.model(family).double(), Text(list(range(10, 30)), onset=8, period=2, source=[5, 6])

    def gain_in_odds(neuron, factor):
        with scale(net, [neuron], factor):
            chances = logits_of(net, text.tokens).softmax(1)[range(19), text.tokens[1:]]
        return (chances.logit()[8:11].mean() - chances.logit()[5:8].mean()).item()

    effects = mean_effects(net, [text], 3)
    for layer, index in [(0, effects[0].argmax().item()), (1, effects[1].argmin().item())]:
        slope = (gain_in_odds((layer, index), 1.02) - gain_in_odds((layer, index), 0.98)) / 0.04
        assert effects[layer][index].item() == pytest.approx(slope, rel=0.03)
    assert all(weight.grad is None for weight in net.parameters())


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "llama", "gemma2", "phi", "opt", "bloom", "bart", "t5"])
def test_an_edit_of_the_weights_equals_the_hook(family):
    net, tokens, neurons = tiny.model(family), [5, 6, 7, 8], [{"layer": n % 2, "index": n} for n in range(20)]
    unchanged = logits_of(net, tokens)
    with scale(net, neurons, -3):
        expected = logits_of(net, tokens)
    scale_in_weights(net, neurons, -3)
    torch.testing.assert_close(logits_of(net, tokens), expected)
    assert not torch.allclose(expected, unchanged)


def test_a_logged_loop_is_used_from_its_second_copy():
    tokenizer = tiny.tokenizer(chat=True)
    (text, *_) = study_of(tiny.model(max_position_embeddings=512), tokenizer, ANSWERS, [LOGGED], 0).search().looping
    assert tokenizer.decode(text.tokens[text.start : text.onset]).count("cat") == 1
    assert text.tokens[text.onset :][: text.period] == text.tokens[text.onset - text.period : text.onset]


def test_the_experiments_on_answers_to_conversations():
    config = replace(ANSWERS, rank_by="effect", changes=("deactivate", "reverse"), counts=(1,))
    chats = [[{"role": "user", "content": f"Tell me {n}."}] for n in range(6)]
    net = tiny.looping_model()
    experiments = find_repetition_neurons(net, tiny.tokenizer(chat=True), config, prompts=chats)["interventions"]
    assert {kind: result["loops"] for kind, result in experiments.items()} == {"deactivate": 1, "reverse": 1}
    assert experiments["reverse"]["rows"][0]["random_interval"] == pytest.approx([0.207, 1], abs=1e-3)  # Wilson's
    with pytest.raises(DittoError, match="all strings"):
        find_repetition_neurons(net, tiny.tokenizer(chat=True), config, prompts=[*chats, "a text"])


def test_the_callback_follows_a_logged_loop(tmp_path):
    callback, tokenizer = RepetitionNeuronCallback(ANSWERS, prompts=[LOGGED]), tiny.tokenizer(chat=True)
    trainer = tiny.trainer(tmp_path, net=tiny.model(), callbacks=[callback])
    trainer.callback_handler.processing_class = tokenizer
    trainer.train()
    assert "Well." in tokenizer.decode(callback.result["texts"]["looping"][0]["tokens"])
    assert callback.result["change"]["top_delta_after"] != callback.result["change"]["top_delta_before"]


def test_the_saved_edit_differs_in_its_neurons_alone(cli, mistake, saved, tmp_path):
    command = ["neurons", saved / "gpt2", "--texts", 2, "--intervention-texts", 0, "--margin", 4, "--window", 3]
    command += ["--greedy-tokens", 60, "--batch-size", 8, "--save-edit", "--edit-count", 3]
    assert "--out" in mistake(*command)
    edited = cli(*command, "--out", tmp_path)["edited"]
    expected = load_file(saved / "gpt2" / "model.safetensors")
    for neuron in edited:
        expected[f"transformer.h.{neuron['layer']}.mlp.c_proj.weight"][neuron["index"]] = 0
    assert len(edited) == 3
    torch.testing.assert_close(load_file(tmp_path / "model" / "model.safetensors"), expected)


def test_the_edit_has_a_row_in_the_comparison(cli, saved, tmp_path):
    command = ["compare", saved / "gpt2", "--data", saved / "texts.txt", "--config", saved / "tiny.yaml"]
    methods = cli(*command, "--out", tmp_path, "--methods", "untrained", "neuron_edit")["methods"]
    assert methods["neuron_edit"]["perplexity"] != methods["untrained"]["perplexity"]
    assert json.loads((tmp_path / "stages" / "neuron_edit.edit.json").read_text())["edited"]


@pytest.mark.parametrize("family", ["llama", "gpt2", "opt", "t5"])
def test_a_change_while_writing_begins_at_each_prompts_last_token(family):
    net, neurons = tiny.model(family), [(n % 2, n) for n in range(20)]
    prompts = [Prompt([5, 6, *range(10 + size, 10 + 2 * size)], [7, 8] if family == "t5" else None) for size in (2, 9)]
    generator = LocalGenerator(net, Vocabulary(tiny.tokenizer()), ends=())
    decoding = Decoding(new_tokens=12, generation_batch_size=1 if family == "t5" else 2)

    def written(prompts):
        return [answer.tokens for answer in generator.complete(prompts, decoding)]

    expected = []
    for prompt in prompts:
        with scale(net, neurons, -300, start=len(prompt.tokens) - (family != "t5")):
            expected += written([prompt])
    with changing_while_writing(net, neurons, lambda values: -300 * values, None):
        assert can_pack(net, 32) == (family in ("llama", "gpt2"))
        assert written(prompts) == expected
    assert written(prompts) != expected
