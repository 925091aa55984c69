"""FTPO, and cutting an answer at its loop."""

import pytest
import torch

from ditto import DittoConfig, DittoError
from ditto.data.examples import Prompt, Row
from ditto.data.vocabulary import Vocabulary
from ditto.generation.decoding import Decoding
from ditto.generation.local import LocalGenerator
from ditto.models.reference import ReferenceModel
from ditto.recipe.build import build_recipe
from ditto.recipe.sources.loop_onsets import onset_row
from ditto.recipe.stream_loss import StreamLoss
from tests import tiny

END = 2
VOCABULARY = Vocabulary(tiny.tokenizer())


def test_ftpo_equals_its_formula_on_the_logits():
    net, before = (tiny.model(vocab_size=60, initializer_range=0.4) for _ in range(2))
    reference, row = ReferenceModel(net), Row([5, 6, 7, 6], 3)
    net.lm_head.weight.data.add_(0.3 * torch.randn_like(net.lm_head.weight))
    ours, theirs = (model(torch.tensor([row.tokens])).logits[0, 2] for model in (net, before))
    ranked = [token for token in theirs.argsort(descending=True).tolist() if token not in (6, END)]
    chosen = [token for token in ranked[:20] if (theirs[token] - theirs[ranked[0]]).exp() >= 0.01]
    others = [token for token in range(60) if token not in (*chosen, 6)]
    lead, moved = ours[chosen] - ours[6], ours - theirs.detach()
    moved = moved - moved[others].mean()
    expected = (((2 - lead) / 2).clamp(0, 1) * (1 + (2 - lead).exp()).log()).mean()
    expected += 0.4 * (moved[others] ** 2).mean() + 0.05 * ((moved[[*chosen, 6]].abs() - 0.5).clamp(min=0) ** 2).mean()
    actual = StreamLoss(reference, {END})(net, build_recipe(DittoConfig.preset("ftpo"))[-1], [row])
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, net.lm_head.weight) for loss in (actual, expected)))


def test_ftpo_rejects_the_first_word_of_the_second_copy():
    row = onset_row(Prompt([1]), VOCABULARY.encode("One child hid!" + " That dog sold her coat." * 20), VOCABULARY)
    assert VOCABULARY.decode(row.tokens[: row.start]) == "One child hid! That dog sold her coat."
    assert VOCABULARY.decode(row.tokens[row.start :]) == " That"
    assert onset_row(Prompt([1]), VOCABULARY.encode(tiny.prose(0, 9)), VOCABULARY) is None


def test_ftpo_trains_and_refuses_settings_that_it_does_not_read(tmp_path):
    config = DittoConfig.preset("ftpo", answer_tokens=120, answers_per_round=4, answer_reuse=8)
    trainer = tiny.trainer(tmp_path, config, net=tiny.stuck_model(), max_steps=8, learning_rate=0.02)
    trainer.train()
    losses = tiny.logged(trainer, "ftpo_loss")
    assert losses[-1] < losses[0]
    with pytest.raises(DittoError, match="exit_weight"):
        DittoConfig.preset("ftpo", exit_weight=1)


def test_a_cut_answer_ends_after_its_loops_first_copy():
    generator, prompts = LocalGenerator(tiny.stuck_model(), VOCABULARY, {END}), [Prompt(VOCABULARY.encode("The cat"))]
    whole, cut = (generator.complete(prompts, Decoding(new_tokens=150, cut_at_loop=on))[0] for on in (False, True))
    assert whole.text.startswith(cut.text)
    assert (whole.finish, cut.finish, cut.text.count("dog hid")) == ("length", "end", 1)
