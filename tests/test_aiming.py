"""An adapter that is aimed at loops before it is trained."""

import json
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

from ditto import DittoConfig, DittoError
from ditto.data.examples import Prompt, Row
from ditto.data.vocabulary import Vocabulary
from ditto.jobs import aiming, fitting
from ditto.models import shared_prefixes
from ditto.models.adapters import add_lora
from ditto.models.aiming import Target, aim_lora
from ditto.models.detectors import DetectorFit
from ditto.models.feed_forward import feed_forwards
from ditto.models.importance import neuron_importance
from ditto.models.reference import ReferenceModel
from ditto.models.widening import widen
from ditto.neurons.sites import NeuronSites
from ditto.recipe.sources.right_repeats import copy_row
from ditto.recipe.sources.stuck_marks import Escape, marked_row
from tests import tiny


def test_a_detector_fires_on_new_tokens_of_its_kind_and_on_no_others():
    torch.manual_seed(0)
    mixing, shared, sign = torch.randn(24, 24) * torch.logspace(-0.5, 0.5, 24), torch.eye(24)[0], torch.eye(24)[1]

    def inputs(count, stuck=0.0):
        return (torch.randn(count, 24) * (1 - shared) + 10 * shared + stuck * sign) @ mixing

    fit = DetectorFit(inputs(4000), inputs(2000))
    clear, faint = (fit.detector([inputs(20, stuck) for _ in range(10)], 20) for stuck in (9.0, 2.0))
    assert (inputs(500, 9.0) @ clear.weights > 0).float().mean() > 0.98
    assert all((inputs(500) @ detector.weights).max() < 0 for detector in (clear, faint))
    assert clear.loss < faint.loss
    torch.testing.assert_close(inputs(500) @ fit.constant, torch.ones(500), atol=0.25, rtol=0)


def test_caution_shuts_a_detector_on_the_few_tokens_that_look_like_its_own():
    torch.manual_seed(0)
    shared, at_a_break, stuck = torch.eye(24)[:3]

    def inputs(count, features=0.0):
        return torch.randn(count, 24) * (1 - shared) + 10 * shared + features

    exit_, fresh_break = 8 * at_a_break + 5 * stuck, 8 * at_a_break
    lookalikes, exits = inputs(40, fresh_break), [inputs(20, exit_) for _ in range(10)]
    fit = DetectorFit(torch.cat([inputs(8000), lookalikes]), inputs(2000))
    bold, cautious = (fit.detector(exits, 14, lookalikes, caution).weights for caution in (0, 8))
    assert (inputs(500, fresh_break) @ bold > 0).float().mean() > 0.1
    assert (inputs(500, fresh_break) @ cautious > 0).float().mean() < 0.03
    assert (inputs(500, exit_) @ cautious > 0).float().mean() > 0.6


def test_fresh_breaks_are_the_ends_of_sentences_before_an_answer_goes_stale():
    vocabulary, new, repeated = Vocabulary(tiny.tokenizer()), "Who came?", " " + tiny.prose(1, 1)
    prompt = vocabulary.encode(tiny.prose(2, 2))
    row = marked_row(Prompt(prompt), vocabulary.encode(new + repeated * 20), None, vocabulary, Escape(1, 18))
    texts = [vocabulary.decode(row.tokens[row.start : at + 1]) for at in aiming._target(row, vocabulary).fresh_breaks]
    assert texts == [new, new + repeated]


@pytest.mark.parametrize("family", ["llama", "gemma2", "phi3", "gpt2", "gpt_neox", "phi", "opt"])
def test_rewired_neurons_read_their_gates_and_write_nothing(family, monkeypatch):
    monkeypatch.setitem(tiny.FAMILIES, "phi3", tiny.FAMILIES["llama"])
    tokens, neurons, plain = torch.arange(10, 30)[None], torch.tensor([3, 17]), tiny.model(family)
    with NeuronSites(plain).visiting(lambda layer, values, _: values.index_fill(2, neurons, 0) if layer else None):
        without_them = plain(tokens).logits

    net = add_lora(tiny.model(family), 4, top_layers=1, only_feed_forward=True).eval()
    block, gates, constant, seen = feed_forwards(net)[1], torch.randn(2, 16), torch.randn(16), {}
    block.rewire(neurons, gates, constant.expand_as(gates), up_pace=0.2, down_pace=0.3)
    for layer in (block.gate, block.down):
        layer.register_forward_pre_hook(lambda layer, arguments: seen.update({layer: arguments[0].flatten(0, -2)}))
    torch.testing.assert_close(net(tokens).logits, without_them, atol=1e-4, rtol=0)
    inputs, activation = seen[block.gate], NeuronSites(plain).modules[1]
    expected = activation(inputs @ gates.T) * (inputs @ constant[:, None] if block.up else 1)
    torch.testing.assert_close(seen[block.down][:, neurons], expected, atol=1e-4, rtol=1e-4)


def test_importance_is_the_squared_effect_of_shrinking_a_neuron_at_each_token():
    rows, plain = [Row([11, 25, 17, 40, 12], 2), Row([30, 14, 22], 1)], tiny.model("llama").double()
    net = add_lora(tiny.model("llama"), 4, only_feed_forward=True).eval()

    def logprob(row, layer, place, factor):
        def shrink(at, values, _):
            if at == layer:
                values[0][place] *= factor

        with NeuronSites(plain).visiting(shrink):
            logprobs = plain(torch.tensor([row.tokens])).logits[0].log_softmax(1)
        return sum(logprobs[at - 1, row.tokens[at]].item() for at in range(row.start, len(row.tokens)))

    importances = neuron_importance(net, feed_forwards(net)[::-1], rows)[::-1]
    for layer, neuron in [(0, 3), (1, 3), (1, 17)]:
        places = [(row, (at, neuron)) for row in rows for at in range(len(row.tokens))]
        slopes = [(logprob(row, layer, place, 1.1) - logprob(row, layer, place, 0.9)) / 0.2 for row, place in places]
        assert importances[layer][neuron].item() == pytest.approx(sum(slope**2 for slope in slopes), rel=0.02, abs=0)


def aimed_at_token_300():
    net = add_lora(tiny.model("gpt2", n_embd=32, n_inner=64), 6, only_feed_forward=True).eval()
    net.get_input_embeddings().weight.data.add_(0.1 * torch.tensor([1.0, -1.0] * 16))  # the shared direction
    reference, texts = ReferenceModel(net), torch.randint(10, 16, (24, 20)).tolist()
    held = list(range(20))
    targets = [Target([*text, 300], held, {"loop": [20]}, is_task=at % 2 > 0) for at, text in enumerate(texts)]
    aim_lora(net, targets, [Row(text, 1) for text in texts])
    return net, reference


def test_whatever_an_aimed_adapter_learns_acts_only_where_it_is_aimed():
    net, tokens = aimed_at_token_300()[0], torch.tensor([[*torch.randint(10, 16, (20,)), 300]])
    before = net(tokens).logits
    for weight in filter(lambda weight: weight.requires_grad, net.parameters()):
        weight.data.add_(torch.randn_like(weight))
    change = (net(tokens).logits - before)[0].abs().amax(1)
    assert change[:-1].max() < 1e-3 * change[-1]


def test_the_lowest_layers_get_no_turn_which_could_blind_the_exits_above():
    net = add_lora(tiny.model(num_hidden_layers=8), 6, only_feed_forward=True).eval()
    texts = torch.randint(10, 16, (8, 20)).tolist()
    targets = [
        Target([*text, 300, 301], list(range(20)), {"loop": [21]}, [20], is_task=at % 2 > 0)
        for at, text in enumerate(texts)
    ]
    aim_lora(net, targets, None)
    neurons = [int(block.gate.lora_B.default.weight.any(1).sum()) for block in feed_forwards(net)]
    assert neurons == [1] * 3 + [6] * 5


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_reading_each_common_beginning_once_gives_the_same_aim(family, monkeypatch):
    torch.manual_seed(0)
    stems = [[20, 21, 22, *stem] for stem in torch.randint(10, 16, (6, 12)).tolist()]
    texts = [[*stem[:cut], 16, 17, 300] for cut in (15, 4, 9, 9) for stem in stems]
    targets = [
        Target(text, list(range(len(text) - 1)), {"loop": [len(text) - 1]}, is_task=at % 2 > 0)
        for at, text in enumerate(texts)
    ]

    def aimed():
        net, lengths = add_lora(tiny.model(family), 6, only_feed_forward=True).eval(), []

        def count(_, arguments):
            lengths.append(arguments[0].shape[1])

        count.reads_packed_rows = True
        net.get_input_embeddings().register_forward_pre_hook(count)
        aim_lora(net, targets, None)
        return net.state_dict(), sum(lengths[-len(texts) :])

    weights, tokens_read = aimed()
    monkeypatch.setattr(shared_prefixes, "can_pack", lambda *_: False)
    expected, all_tokens = aimed()
    torch.testing.assert_close(weights, expected, atol=0.02, rtol=0.02)
    beginnings = {tuple(text[: at + 1]) for text in texts for at in range(len(text))}
    duplicates = len(texts) - len(set(map(tuple, texts)))
    assert (tokens_read, all_tokens) == (len(beginnings) + duplicates, sum(map(len, texts)))


def test_running_the_reference_leaves_the_aim_frozen():
    net, reference = aimed_at_token_300()
    with reference():
        pass
    trained = [name for name, weight in net.named_parameters() if weight.requires_grad]
    assert [name.split(".mlp.")[1] for name in trained] == ["c_proj.lora_B.default.weight"] * 2


@pytest.fixture
def command(tmp_path):
    tiny.stuck_model().save_pretrained(tmp_path / "stuck")
    tiny.tokenizer().save_pretrained(tmp_path / "stuck")
    (tmp_path / "prompts.jsonl").write_text("\n".join(json.dumps({"prompt": tiny.prose(n, 1)}) for n in range(80)))
    flags = ["--lora", "--answers-per-round", 8, "--answer-tokens", 100, "--task-share", 0, "--checks", 0]
    flags += ["--new-tokens", 100, "--task-count", 0, "--probe-sentences", 0, "--save_steps", 2]
    return ["train", tmp_path / "stuck", "--data", tmp_path / "prompts.jsonl", *flags]


def test_an_aimed_adapter_cures_a_stuck_model(cli, command, tmp_path):
    results = cli(*command, "--max_steps", 30, "--learning_rate", 0.003, "--out", tmp_path / "run")
    assert results["config"]["run"]["aim"]
    assert results["before"]["loop_rate"] > 0.8
    assert results["after"]["loop_rate"] < 0.3


def test_an_adapter_is_aimed_away_from_quotations(cli, command, tmp_path, monkeypatch):
    made, held = [], []

    def watched_copy_row(*arguments):
        made.append(copy_row(*arguments))
        return made[-1]

    def watched_aim(model, targets, *others):
        held.extend(target.tokens for target in targets if target.is_task and len(target.held) == len(target.tokens))
        aim_lora(model, targets, *others)

    monkeypatch.setattr(aiming, "copy_row", watched_copy_row)
    monkeypatch.setattr(aiming, "aim_lora", watched_aim)
    cli(*command, "--max_steps", 1, "--out", tmp_path / "run")
    assert any(any(row.copied) for row in made)
    assert all(row.tokens in held for row in made)


def test_the_exit_caution_changes_the_gates(cli, command, tmp_path, monkeypatch):
    def with_a_fresh_break(model, targets, *others):
        aim_lora(model, [replace(target, fresh_breaks=[0]) for target in targets], *others)

    def gates(caution):
        cli(*command, "--max_steps", 1, "--exit-caution", caution, "--out", tmp_path / str(caution))
        weights = load_file(tmp_path / str(caution) / "model" / "adapter_model.safetensors")
        return next(weight for name, weight in weights.items() if "c_fc.lora_A" in name)

    monkeypatch.setattr(aiming, "aim_lora", with_a_fresh_break)
    assert not torch.allclose(gates(0), gates(8))


def test_an_adapter_is_aimed_by_default_only_where_it_can_be_and_only_cures(cli, command, saved, tmp_path):
    def settled(name, *flags):
        results = cli(*command, *flags, "--max_steps", 1, "--out", tmp_path / name)
        why_not = [warning for warning in results["warnings"] if "is not aimed" in warning]
        return results["config"]["run"]["aim"], results["config"]["ditto"]["turn_weight"], "".join(why_not)

    plain = DittoConfig.turn_weight
    assert settled("prompts") == (True, 4.0, "")
    assert settled("declined", "--no-aim") == (False, plain, "")
    assert settled("answers", "--data", saved / "texts.txt") == (False, plain, "")
    *recipe, why_not = settled("low rank", "--lora-rank", 4)
    assert recipe == [False, plain]
    assert "--lora-rank of 6" in why_not


def test_training_ends_on_time_with_a_validated_model(cli, command, tmp_path):
    flags = ["--no-aim", "--max_steps", 50, "--checks", 2, "--validation-prompts", 2, "--max-minutes", 0]
    results = cli(*command, *flags, "--out", tmp_path / "run")
    assert results["training"]["updates"] == 1
    assert [entry["step"] for entry in results["training"]["history"] if "eval_harms" in entry] == [1]
    assert "max_minutes ended training after 1 of 50 updates." in results["warnings"]


@pytest.mark.parametrize(("flags", "adapter"), [([], "model"), (["--widen", "--merge"], "adapter")])
def test_an_aimed_run_resumes_to_the_same_weights(cli, command, tmp_path, monkeypatch, flags, adapter):
    def crash(*_, **__):
        raise RuntimeError("cut off")

    command += [*flags, "--max_steps", 6, "--out"]
    cli(*command, tmp_path / "whole")
    with monkeypatch.context() as patch:
        patch.setattr(fitting.SaveOnSigterm, "on_save", crash)
        with pytest.raises(RuntimeError, match="cut off"):
            cli(*command, tmp_path / "cut")
    assert cli(*command, tmp_path / "cut")["training"]["resumed"]
    whole, cut = (load_file(tmp_path / name / adapter / "adapter_model.safetensors") for name in ("whole", "cut"))
    torch.testing.assert_close(cut, whole)
    assert not any(weight[3:].any() for name, weight in whole.items() if "c_proj.lora_A" in name)


@pytest.mark.parametrize("flags", [[], ["--load-in-4bit"]], ids=["bfloat16", "4 bits"])
def test_merging_an_aimed_adapter_changes_only_its_neurons(cli, command, tmp_path, flags):
    start, wide = tmp_path / "wide", {"hidden_size": 64, "intermediate_size": 128, "head_dim": 32}
    tiny.model(**wide).bfloat16().save_pretrained(start)
    tiny.tokenizer().save_pretrained(start)
    flags = [*flags, "--merge", "--lora-layers", 1, "--max_steps", 2, "--learning_rate", 1e-9]
    cli("train", start, *command[2:], *flags, "--out", tmp_path / "run")
    before, after = (load_file(folder / "model.safetensors") for folder in (start, tmp_path / "run" / "model"))
    changed = {name: before[name] != after[name] for name in before if not torch.equal(before[name], after[name])}
    gate, up, down = (changed.pop(f"model.layers.1.mlp.{name}_proj.weight") for name in ("gate", "up", "down"))
    assert not changed
    assert 1 <= gate.any(1).sum() <= 3
    assert gate.any(1).tolist() == up.any(1).tolist() == down.any(0).tolist()
    was, now = (weights["model.layers.1.mlp.down_proj.weight"][:, down.any(0)] for weights in (before, after))
    assert now.norm() < 0.2 * was.norm()


def test_aiming_is_refused_where_it_cannot_work(mistake, saved, tmp_path):
    command = ["train", saved / "gpt2", "--data", saved / "texts.txt", "--aim", "--out", tmp_path / "run"]
    assert "--aim needs --lora" in mistake(*command)
    assert "--widen needs" in mistake(*command, "--lora", "--widen")
    assert "--no-learn-data" in mistake(*command, "--lora")
    command += ["--lora", "--no-learn-data"]
    assert "--lora-rank of 6" in mistake(*command, "--lora-rank", 4)
    tiny.model("mixtral").save_pretrained(tmp_path / "experts")
    tiny.tokenizer().save_pretrained(tmp_path / "experts")
    assert "dense feed-forward blocks" in mistake("train", tmp_path / "experts", *command[2:])


@pytest.mark.parametrize("family", ["llama", "gemma2", "phi3", "gpt2", "gpt_neox", "phi", "opt"])
def test_a_widened_model_loads_as_its_own_class_and_computes_the_same(family, tmp_path, monkeypatch):
    monkeypatch.setitem(tiny.FAMILIES, "phi3", tiny.FAMILIES["llama"])
    net, tokens = tiny.model(family), torch.arange(10, 30)[None]
    for weight in net.parameters():
        weight.data.add_(0.1 * torch.randn_like(weight))  # biases start at 0
    expected, width = net(tokens).logits, feed_forwards(net)[0].width
    widen(net)
    net.save_pretrained(tmp_path)
    wider = type(net).from_pretrained(tmp_path)
    assert {block.width for block in feed_forwards(wider)} == {width + 64}
    torch.testing.assert_close(wider(tokens).logits, expected)


def test_a_model_whose_config_has_no_width_is_not_widened():
    with pytest.raises(DittoError, match="--no-widen"):
        widen(tiny.model("bloom"))


@pytest.mark.parametrize("flags", [[], ["--load-in-4bit"]], ids=["bfloat16", "4 bits"])
def test_a_widened_cure_keeps_every_weight_of_the_original(cli, command, tmp_path, flags):
    start = tmp_path / "wide"
    tiny.model(hidden_size=64, intermediate_size=128, head_dim=32).bfloat16().save_pretrained(start)
    tiny.tokenizer().save_pretrained(start)
    flags = [*flags, "--merge", "--widen", "--lora-rank", 96, "--max_steps", 2]
    cli("train", start, *command[2:], *flags, "--out", tmp_path / "run")
    before, after = (load_file(folder / "model.safetensors") for folder in (start, tmp_path / "run" / "model"))
    torch.testing.assert_close({name: after[name][tuple(map(slice, before[name].shape))] for name in after}, before)
    assert after["model.layers.1.mlp.down_proj.weight"][:, 128:].any()


def test_the_neurons_before_an_aimed_cure_are_the_originals(cli, command, tmp_path):
    (tmp_path / "neurons.yaml").write_text("neurons: {texts: 2, answer_tokens: 120, margin: 2, window: 2}")
    command += ["--neurons", "--config", tmp_path / "neurons.yaml", "--max_steps", 1]
    aimed, plain = (cli(*command, flag, "--out", tmp_path / flag)["training"] for flag in ("--aim", "--no-aim"))
    assert aimed["neurons"]["before"] == plain["neurons"]["before"]
    assert aimed["neurons"]["after"]["deltas"] != aimed["neurons"]["before"]["deltas"]
