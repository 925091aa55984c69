from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ditto import DittoError, activate, deactivate, find_repetition_neurons, scale
from ditto.data.examples import Prompt
from ditto.data.vocabulary import Vocabulary
from ditto.evaluation.probe import curves
from ditto.generation.loop import generate
from ditto.models.adapters import add_lora
from ditto.neurons import heads
from ditto.neurons.looping_texts import LoopWatch, Text
from ditto.neurons.scores import mean_traces
from ditto.neurons.sites import NeuronSites
from ditto.neurons.study import NeuronStudy
from tests import tiny

TEXTS = [Text(list(range(10 + n, 30 + 2 * n)), onset=5 + n, period=2, source=[5] * (n + 1)) for n in range(10)]


@given(st.lists(st.integers(0, 1), min_size=1, max_size=50), st.lists(st.integers(0, 2), max_size=15))
def test_the_watch_follows_the_papers_definition(unit, before):
    tokens = (before + unit * 30)[:130]
    triples = [
        (third, -period)
        for third in range(len(tokens) - 9)
        for period in range(1, min(45, third // 2) + 1)
        if tokens[third:][:10] == tokens[third - period :][:10] == tokens[third - 2 * period :][:10]
    ]
    watch = LoopWatch()
    assert any(watch.loops(tokens[:end]) for end in range(len(tokens) + 1)) == bool(triples)
    if triples:
        assert watch.onset == max(third + back for third, back in triples if third == triples[0][0])


@pytest.mark.parametrize(
    "family", ["gpt2", "gpt_neox", "llama", "gemma2", "qwen2", "mistral", "phi", "opt", "bloom", "bart", "t5"]
)
@pytest.mark.parametrize("lora", [False, True])
def test_deltas_equal_one_text_at_a_time(family, lora):
    net = add_lora(tiny.model(family), 2).eval() if lora else tiny.model(family)
    actual, seen, expected = torch.stack(mean_traces(net, TEXTS, 3).deltas), [], 0
    for site in NeuronSites(net).modules:
        site.register_forward_hook(lambda _, __, output: seen.append(output.reshape(-1, 32)))
    for text in TEXTS:
        seen.clear()
        if net.config.is_encoder_decoder:
            net(input_ids=torch.tensor([text.source]), labels=torch.tensor([text.tokens]))
        else:
            net(input_ids=torch.tensor([text.tokens]))
        values, s = torch.stack(seen), text.onset + net.config.is_encoder_decoder
        expected += (values[:, s : s + 3].mean(1) - values[:, s - 3 : s].mean(1)) / len(TEXTS)
    assert actual.shape == (2, 32)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def test_a_planted_neuron_fixes_the_window():
    net = tiny.model()

    def plant(_, __, output):
        output[..., 7] = 2.0 ** torch.arange(output.shape[1])

    net.model.layers[1].mlp.act_fn.register_forward_hook(plant)
    (top,) = mean_traces(net, [Text(list(range(20)), 8, 2)], 3).top(1)
    assert top == {"layer": 1, "index": 7, "delta": pytest.approx((256 + 512 + 1024 - 32 - 64 - 128) / 3)}


def test_a_mixture_of_experts_says_how_to_name_the_module():
    net = tiny.model("mixtral")
    with pytest.raises(DittoError, match="the setting module"):
        NeuronSites(net)
    assert len(mean_traces(net, TEXTS, 3, "*.layers.?.mlp").deltas) == 2


@pytest.mark.parametrize("family", ["gpt2", "opt"])
@pytest.mark.parametrize(
    ("intervene", "extra", "change"),
    [(deactivate, (), lambda x: 0 * x), (activate, (), lambda x: x + 1), (scale, (3,), lambda x: 3 * x)],
)
def test_interventions_begin_at_each_rows_position_through_padding_and_cache(family, intervene, extra, change):
    net, prompts = tiny.model(family), [Prompt([5, 6, 7, 8]), Prompt([9, 10])]

    def activations():
        seen = []
        with (
            NeuronSites(net)
            .modules[0]
            .register_forward_hook(lambda _, __, output: seen.append(output.reshape(2, -1, 32)))
        ):
            generate(net, prompts, 3, lambda *_: [11, 12], lambda *_: False)
        return torch.cat(seen, dim=1)

    expected = activations()
    expected[0, 2:, 3], expected[1, 5:, 3] = change(expected[0, 2:, 3]), change(expected[1, 5:, 3])
    with intervene(net, [(0, 3)], *extra, start=[2, 3]):
        torch.testing.assert_close(activations(), expected)


def test_no_hook_outlives_an_error():
    net = tiny.model()
    with pytest.raises(DittoError, match="no neuron 99"), deactivate(net, [{"layer": 0, "index": 99}]):
        net(torch.tensor([[5]]))
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in net.modules())


def test_planted_heads_are_counted():
    net, text = tiny.model(), Text([5, 6, 7, 8, 9] + [7, 8, 9] * 3, onset=5, period=3)

    def plant(_, __, output):
        looking_back = [torch.ones(output["attentions"][0].shape[-1] - by).diag(-by) for by in (2, 3, 1)]
        output["attentions"] = (torch.stack(looking_back[:1] * 2)[None], torch.stack(looking_back[1:])[None])

    net.register_forward_hook(plant)
    assert heads.count_heads(heads.head_scores(net, [text], 6)) == {"induction": [2, 0], "self_finding": [0, 1]}
    assert net.config._attn_implementation == "sdpa"


@pytest.mark.parametrize("prompts", [[], ["雨停了。天晴了。", "吾輩は猫である。"]])
def test_the_whole_study(prompts):
    config = replace(tiny.NEURONS, top=5)
    result = find_repetition_neurons(tiny.looping_model(), tiny.tokenizer(), config, prompts=prompts)
    deltas = [neuron["delta"] for neuron in result["neurons"]]
    assert deltas == sorted(deltas, reverse=True)
    assert (result["texts"], sum(result["per_layer"])) == (3, 5)
    assert result["interventions"]["deactivate"]["rows"][0]["random_loops"] == 2


def test_a_model_that_never_loops_stops_at_the_budget(caplog):
    found = NeuronStudy(tiny.model(), tiny.tokenizer(), replace(tiny.NEURONS, greedy_tokens=3)).search()
    assert (found.looping, found.candidates, len(found.clean)) == ([], 32, 2)
    assert "Found 0 of 5 looping texts in the budget of 32" in caplog.text


def test_probe_curves_equal_their_definitions():
    net, sentence = tiny.looping_model(), [5, 5, 6]
    p = net(torch.tensor([[1, *sentence * 4]])).logits[0, :-1].softmax(1)
    own, is_first = p[range(12), sentence * 4].view(4, 3), (p.argmax(1) == torch.tensor(sentence * 4)).view(4, 3)
    expected = {"tp": own, "ip": own > own[0], "wr": (own > own[0]) & is_first}
    actual = curves(net, Vocabulary(tiny.tokenizer()), [sentence], 4)
    assert actual == {
        name: pytest.approx(values.float().mean(1).tolist(), rel=1e-4) for name, values in expected.items()
    }
