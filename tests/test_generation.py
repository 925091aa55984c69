from random import Random

import pytest
import torch
from transformers import NoRepeatNGramLogitsProcessor, RepetitionPenaltyLogitsProcessor, TopPLogitsWarper

from ditto.data.examples import Prompt
from ditto.data.vocabulary import Vocabulary
from ditto.generation.decoding import Decoding
from ditto.generation.local import LocalGenerator
from ditto.generation.loop import generate
from tests import tiny

VOCABULARY = Vocabulary(tiny.tokenizer())
PROMPTS = [Prompt([5, 6, 7, 8, 9], [20, 21]), Prompt([10], [22, 23, 24, 25]), Prompt([11, 12, 13], [26])]


def continue_prompts(net, prompts, settings, ends, seed=0):
    return [done.tokens for done in LocalGenerator(net, VOCABULARY, ends).complete(prompts, settings, seed)]


def one_by_one(net, prompt, count):
    tokens = list(prompt.tokens)
    for _ in range(count):
        if net.config.is_encoder_decoder:
            start = net.config.decoder_start_token_id
            output = net(torch.tensor([prompt.source]), decoder_input_ids=torch.tensor([[start, *tokens]]))
        else:
            output = net(torch.tensor([tokens]))
        tokens.append(output.logits[0, -1].argmax().item())
    return tokens[len(prompt.tokens) :]


@pytest.mark.parametrize("family", ["gpt2", "llama", "gemma2", "opt", "bloom", "bart", "t5"])
def test_a_padded_batch_that_drops_rows_equals_plain_decoding(family):
    net, counts = tiny.model(family, initializer_range=0.5, init_std=0.5), [3, 9, 6]

    def is_done(row, tokens):
        return len(tokens) == len(PROMPTS[row].tokens) + counts[row]

    written = generate(net, PROMPTS, 9, lambda logits, *_: logits.argmax(1).tolist(), is_done)
    assert written == [one_by_one(net, prompt, count) for prompt, count in zip(PROMPTS, counts, strict=True)]


@pytest.mark.parametrize("decoding", ["greedy", "beam"])
def test_shipped_anti_repetition_options_and_dropout_are_off(decoding):
    net, settings = tiny.looping_model(), Decoding(decoding=decoding, new_tokens=8)
    expected = continue_prompts(net, PROMPTS, settings, {2})
    net.generation_config.update(no_repeat_ngram_size=2, repetition_penalty=5.0)
    net.transformer.drop.p = 0.9
    assert continue_prompts(net.train(), PROMPTS, settings, {2}) == expected
    assert len(set(expected[0])) == 1
    assert (net.training, net.generation_config.no_repeat_ngram_size) == (True, 2)


def test_samples_depend_on_the_seed_and_not_on_the_batch():
    def sample(seed, size):
        settings = Decoding(decoding="top-k", new_tokens=6, generation_batch_size=size)
        return continue_prompts(tiny.model(), PROMPTS, settings, (), seed)

    assert sample(0, 1) == sample(0, 3) != sample(1, 3)


def test_top_p_draws_from_the_nucleus_of_transformers():
    logits, rng = torch.tensor([0.1, 0.4, 0.05, 0.3, 0.15]).log(), Random(0)
    drawn = [Decoding(decoding="top-p", top_p=0.8).pick(logits, rng) for _ in range(600)]
    expected = TopPLogitsWarper(0.8)(None, logits[None]).softmax(1)[0]
    torch.testing.assert_close(torch.tensor(drawn).bincount(minlength=5) / 600, expected, atol=0.05, rtol=0)


@pytest.mark.parametrize("seed", range(4))
def test_fixes_equal_those_of_transformers(seed):
    torch.manual_seed(seed)
    context, logits = torch.randint(4, (1, 20)), torch.randn(1, 8)
    expected = NoRepeatNGramLogitsProcessor(3)(context, RepetitionPenaltyLogitsProcessor(1.2)(context, logits.clone()))
    Decoding(no_repeat_ngram_size=3, repetition_penalty=1.2).fix(logits[0], context[0].tolist(), VOCABULARY)
    torch.testing.assert_close(logits, expected)


@pytest.mark.parametrize(
    ("text", "penalty"), [("#$%&@#$%&", 0.8 * 1.75**2), ("#$@#$", 0.8), ("#@#", 0), ("#:%&@#:%&", 0.8)]
)
def test_dry_follows_its_formula(text, penalty):
    logits = torch.zeros(tiny.VOCABULARY)
    Decoding(dry=True).fix(logits, VOCABULARY.encode(text), VOCABULARY)
    assert logits[VOCABULARY.encode("@")].item() == pytest.approx(-penalty) == logits.sum().item()
