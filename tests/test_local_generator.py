from random import Random

import peft
import pytest
import torch
import transformers

from ditto.data.examples import Prompt
from ditto.data.vocabulary import Vocabulary
from ditto.errors import DittoError
from ditto.generation import continuous, local
from ditto.generation.decoding import Decoding
from ditto.generation.local import LocalGenerator
from ditto.models import packed_cache
from ditto.models.packed_model import PACKABLE_FAMILIES, can_pack
from ditto.text.certainty import loop_is_certain
from tests import tiny

VOCABULARY = Vocabulary(tiny.tokenizer())
ENDS = range(2, 40)
SYSTEM = [50, 51, 52, 53, 54, 55]
PROMPTS = [
    Prompt(tokens, source=[60 + len(tokens), *tokens])
    for tokens in ([*SYSTEM, 70, 71], [80], SYSTEM, [*SYSTEM, 70, 71], [90, 91] * 7, [*SYSTEM[:3], 72], [99, 98, 97])
]
GROUPED = {**tiny.FAMILIES["llama"], "num_attention_heads": 4, "head_dim": 4}
STATE_SPACE = {"hidden_size": 16, "num_hidden_layers": 2, "state_size": 4}
OTHER_FAMILIES = {
    **dict.fromkeys(PACKABLE_FAMILIES - set(tiny.FAMILIES), GROUPED),
    "llama": GROUPED,
    "qwen3_moe": {**GROUPED, "num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 8},
    "mamba": STATE_SPACE,
    "falcon_mamba": STATE_SPACE,
    "mamba2": {**STATE_SPACE, "num_heads": 4, "head_dim": 8, "n_groups": 1, "chunk_size": 4},
    "lfm2": {**GROUPED, "layer_types": ["conv", "full_attention"]},
}


@pytest.fixture
def lively(monkeypatch):
    """Makes models whose weights are large enough for every token of the context to matter."""

    def make(family="llama", **changes):
        with monkeypatch.context() as patch:
            patch.setattr(tiny, "FAMILIES", tiny.FAMILIES | OTHER_FAMILIES)
            return tiny.model(family, initializer_range=0.5, init_std=0.5, tie_word_embeddings=False, **changes)

    return make


def complete(net, prompts=PROMPTS, ends=ENDS, **settings):
    decoding = Decoding(**{"new_tokens": 12, "generation_batch_size": 3, **settings})
    return LocalGenerator(net, VOCABULARY, ends).complete(prompts, decoding)


def by_general_loop(net, *arguments, **settings):
    with net.register_forward_hook(lambda *_: None):
        assert not can_pack(net, 1)
        return complete(net, *arguments, **settings)


def by_transformers(net, prompt, new_tokens=12):
    inputs, given = {"input_ids": torch.tensor([prompt.tokens])}, len(prompt.tokens)
    if net.config.is_encoder_decoder:
        started = [net.config.decoder_start_token_id, *prompt.tokens]
        inputs, given = (
            {"input_ids": torch.tensor([prompt.source]), "decoder_input_ids": torch.tensor([started])},
            given + 1,
        )
    output = net.generate(**inputs, max_new_tokens=new_tokens, eos_token_id=list(ENDS), forced_eos_token_id=None)
    return [token for token in output[0, given:].tolist() if token not in ENDS]


def assert_equals_transformers(net):
    assert [done.tokens for done in complete(net)] == [by_transformers(net, prompt) for prompt in PROMPTS]


def passes_of(net, monkeypatch):
    """The number of tokens in each forward pass from now on."""
    sizes, embed = [], net.get_input_embeddings().forward
    monkeypatch.setattr(net.get_input_embeddings(), "forward", lambda ids: sizes.append(ids.numel()) or embed(ids))
    return sizes


@pytest.mark.parametrize("family", sorted({*tiny.FAMILIES, *OTHER_FAMILIES}))
def test_greedy_answers_equal_those_of_transformers(lively, family):
    net = lively(family, **({"is_decoder": True} if family == "bert" else {}))
    assert can_pack(net, 30) == (family in PACKABLE_FAMILIES)
    assert_equals_transformers(net)


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("mistral", {"sliding_window": 4}),
        ("gemma3_text", {"sliding_window": 4}),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}),
    ],
)
def test_windows_and_moving_positions_take_the_general_loop(lively, family, changes):
    net = lively(family, **changes)
    assert not can_pack(net, 30)
    assert_equals_transformers(net)


@pytest.mark.parametrize("write", [complete, by_general_loop])
def test_router_logits_change_nothing(lively, write):
    assert write(lively("mixtral", output_router_logits=True)) == complete(lively("mixtral"))


@pytest.mark.parametrize(
    ("family", "settings"),
    [("llama", {}), ("llama", {"use_dora": True}), ("qwen2", {"use_rslora": True}), ("gpt2", {"fan_in_fan_out": True})],
)
def test_an_unmerged_lora_counts_and_the_model_comes_back_unchanged(lively, family, settings):
    plain = complete(lively(family))
    lora = peft.LoraConfig(
        r=2, target_modules="all-linear", init_lora_weights=False, lora_dropout=0.5, task_type="CAUSAL_LM", **settings
    )
    net = peft.get_peft_model(lively(family), lora).train()

    def state():
        modules = [(module.training, "forward" in vars(module)) for module in net.modules()]
        return net.config._attn_implementation, modules, tiny.weights(net).tolist()

    before, adapted = state(), complete(net)
    assert can_pack(net, 30)
    assert state() == before
    assert adapted != plain
    with net.disable_adapter():
        assert complete(net) == plain
    assert [done.tokens for done in adapted] == [by_transformers(net.eval(), prompt) for prompt in PROMPTS]


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0.7},
        {"decoding": "top-k", "top_k": 3, "min_new_tokens": 9},
        {"decoding": "top-p", "temperature": 0.3},
        {"repetition_penalty": 1.3, "no_repeat_ngram_size": 3, "dry": True},
    ],
)
def test_answers_depend_on_neither_batch_nor_loop(lively, settings):
    net = lively()
    expected = by_general_loop(net, **settings)
    assert expected != complete(net)
    assert [complete(net, generation_batch_size=size, **settings) for size in (1, 3, 7)] == [expected] * 3


@pytest.mark.parametrize("seed", range(4))
def test_long_prompts_are_read_in_parts_into_a_growing_cache(lively, monkeypatch, seed):
    monkeypatch.setattr(continuous, "_EXTRA_TOKENS_PER_PASS", 5)
    monkeypatch.setattr(packed_cache, "_LEAST_CAPACITY", 1)
    net, rng = lively(), Random(seed)
    prompts = [Prompt(rng.choices([50, 51], k=rng.randint(1, 30))) for _ in range(8)]
    assert complete(net, prompts, new_tokens=25) == by_general_loop(net, prompts, new_tokens=25)


def test_a_loop_takes_few_passes_and_a_shared_prompt_is_read_once(monkeypatch):
    net = tiny.looping_model()
    sizes = passes_of(net, monkeypatch)
    assert [done.length for done in complete(net, PROMPTS[:1], (), new_tokens=200)] == [200]
    assert len(sizes) < 20
    sizes.clear()
    complete(net, [Prompt([*range(50, 150), last]) for last in range(200, 205)], new_tokens=1)
    assert sum(sizes) == 100 + 5


@pytest.mark.parametrize("write", [complete, by_general_loop])
def test_an_answer_stops_at_the_first_check_that_finds_its_loop_certain(write):
    net, prompts = tiny.looping_model(), [Prompt(VOCABULARY.encode(text)) for text in ("Our teacher", "The old")]
    net.get_input_embeddings().weight.data.mul_(10)
    whole = complete(net, prompts, (), new_tokens=240)
    for done, unstopped in zip(write(net, prompts, (), new_tokens=240, stop_at_loop=True), whole, strict=True):
        first = next(n for n in range(100, 240, 25) if loop_is_certain(VOCABULARY.decode(unstopped.tokens[:n])))
        assert (done.finish, done.tokens, done.length) == ("loop", unstopped.tokens[:first], first)
        assert unstopped.finish == "length"


@pytest.mark.parametrize("family", ["llama", "bloom"])
def test_the_batch_shrinks_when_memory_runs_out(lively, monkeypatch, caplog, family):
    net = lively(family)
    expected, choose, calls = complete(net, temperature=1), local.Writer.choose, []

    def choose_within_limit(writer, logits, places):
        calls.append(len({answer for answer, _ in places}))
        if len(calls) > 2 and calls[-1] > 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return choose(writer, logits, places)

    monkeypatch.setattr(local.Writer, "choose", choose_within_limit)
    monkeypatch.setattr(local.logger, "handlers", [caplog.handler])
    assert complete(net, temperature=1, generation_batch_size=7) == expected
    assert "generation_batch_size=1" in caplog.text or "generation_batch_size=2" in caplog.text


@pytest.mark.parametrize("decoding", ["greedy", "top-k", "top-p"])
def test_temperature_gives_the_distribution_of_transformers(decoding):
    logits = torch.tensor([[0.1, 0.4, 0.05, 0.3, 0.15]]).log()
    cut = {"top-k": transformers.TopKLogitsWarper(2), "top-p": transformers.TopPLogitsWarper(0.9)}
    expected = cut.get(decoding, lambda _, scores: scores)(None, logits / 0.5).softmax(1)[0]
    quantiles = torch.linspace(0, 1, 1000).tolist()
    drawn = Decoding(decoding=decoding, top_k=2, temperature=0.5).pick_all(logits.expand(1000, -1), quantiles)
    shares = torch.tensor(drawn).bincount(minlength=5) / 1000
    torch.testing.assert_close(shares, expected, atol=0.002, rtol=0)
    assert torch.equal(shares > 0, expected > 0)
    assert Decoding(decoding=decoding, temperature=0).pick_all(logits, [0.99]) == [1]


@pytest.mark.parametrize(("name", "value"), [("temperature", 0.5), ("stop_at_loop", True), ("dry", True)])
def test_beam_search_refuses_what_it_cannot_do(name, value):
    with pytest.raises(DittoError, match=f"{name} does not work with beam search"):
        Decoding(decoding="beam", **{name: value})
