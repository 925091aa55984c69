"""The chunked head against each model's own logits."""

import pytest
import torch

from ditto import DittoError
from ditto.data.examples import Row
from ditto.models import chunked_loss, head
from ditto.models.adapters import add_lora
from ditto.models.head import find_head, quick_head
from ditto.models.layers import fuse_activations
from ditto.models.logprobs import batch_of_rows, score_rows, token_loss
from tests import tiny

ROWS = [Row([5, 6, 7, 8, 9, 10, 11, 12], 2, [3, 4, 5]), Row([9, 8, 7, 6], 1, [6, 7])]


@pytest.fixture(autouse=True)
def chunks_of_three(monkeypatch):
    monkeypatch.setattr(chunked_loss, "_CHUNK_LOGITS", 1)
    monkeypatch.setattr(chunked_loss, "_FEWEST_CHUNK_ROWS", 3)
    monkeypatch.setattr(head, "_BLOCK_WORDS_PER_THREAD", 150)


def objective(logprobs, rows, table):
    """Reads two candidates, and the token before, which may lie in an earlier chunk."""
    before = table[(torch.arange(len(table))[rows] - 1).clamp(min=0), 0]
    return (logprobs[:, 0] * before + logprobs[:, 1].exp()).sum() / 100


def both_ways(net):
    batch = batch_of_rows(net, ROWS)
    targets = batch.targets[batch.scored]
    candidates = torch.stack([targets, targets.flip(0)], dim=1)
    full = net(**batch.inputs).logits[batch.scored].float().log_softmax(1).gather(1, candidates)
    losses = token_loss(net, batch, candidates, objective), objective(full, slice(None), full.detach())
    trained = [parameter for parameter in net.parameters() if parameter.requires_grad]
    return [(loss, torch.autograd.grad(3 * loss, trained, materialize_grads=True)) for loss in losses]


def has_fast_path(net):
    return find_head(net, batch_of_rows(net, ROWS).inputs) is not None


@pytest.mark.parametrize("family", ["gpt2", "llama", "gemma2", "cohere", "granite", "phi", "opt", "bart", "t5"])
def test_loss_and_gradients_are_exact(family):
    net = tiny.model(family)
    with torch.no_grad():
        for bias in (getattr(net, "final_logits_bias", None), net.get_output_embeddings().bias):
            if bias is not None:
                bias.normal_()
    assert has_fast_path(net)
    torch.testing.assert_close(*both_ways(net), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("family", ["gpt2", "phi", "gemma2"])
def test_the_quick_head_gives_the_models_logits(family):
    net, tokens = tiny.model(family), torch.tensor([[5, 6, 7], [8, 9, 3]])
    if net.lm_head.bias is not None:
        net.lm_head.bias.data.normal_()
    with torch.no_grad(), quick_head(net):
        quick = net(tokens).logits
    torch.testing.assert_close(quick, net(tokens).logits)


def reloaded(net, folder):
    """Only a model from `from_pretrained` has transformers' kernels switched on."""
    net.save_pretrained(folder)
    return type(net).from_pretrained(folder)


def test_fused_activations_give_the_same_result_keep_their_hooks_and_outlast_a_change_of_mode(tmp_path):
    net, tokens, seen = reloaded(tiny.model("gpt2", initializer_range=1.0), tmp_path), torch.tensor([[5, 6, 7]]), []
    net.transformer.h[0].mlp.act.register_forward_hook(lambda *call: seen.append(call[2].grad_fn.name()))
    expected = net(tokens).logits
    fuse_activations(net)
    torch.testing.assert_close(net.train().eval()(tokens).logits, expected)
    assert seen == ["MulBackward0", "GeluBackward0"]


def test_scoring_gives_back_each_modules_mode_and_the_kernels_for_training(tmp_path):
    net = reloaded(tiny.model("gpt2"), tmp_path).train()
    net.transformer.h[0].eval()

    def modes():
        return getattr(net, "kernels_mode", None), [module.training for module in net.modules()]

    before = modes()
    score_rows(net, [Row([5, 6, 7], 1)])
    assert modes() == before


def test_exact_under_lora():
    net = add_lora(tiny.model(), 2)
    assert has_fast_path(net)
    torch.testing.assert_close(*both_ways(net), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_close_under_mixed_precision(dtype):
    with torch.autocast("cpu", dtype):
        ours, theirs = both_ways(tiny.model())
    ours, theirs = (torch.cat([grad.flatten() for grad in side[1]]) for side in (ours, theirs))
    assert (ours - theirs).norm() < 0.03 * theirs.norm()


def test_never_holds_more_than_a_chunk_of_logits():
    net, largest = tiny.model(), []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if isinstance(result, torch.Tensor) and result.shape[-1:] == (tiny.VOCABULARY,) and result.shape[0] != 16:
                largest.append(result.numel() // tiny.VOCABULARY)
            return result

    assert has_fast_path(net)
    batch = batch_of_rows(net, ROWS)
    with Watch():
        token_loss(net, batch, batch.targets[batch.scored][:, None].repeat(1, 2), objective)
    assert max(largest) == 3


def test_an_unknown_change_to_the_logits_falls_back_with_a_message(caplog):
    net = tiny.model()
    net.register_forward_hook(lambda _, __, output: type(output)(logits=30 * (output.logits / 30).tanh()))
    torch.testing.assert_close(*both_ways(net))
    assert not has_fast_path(net)
    assert caplog.text.count("cannot chunk") == 1


def test_a_model_with_no_logits_is_an_error_that_names_the_fix():
    net = tiny.model()
    net.register_forward_hook(lambda _, __, output: type(output)(loss=torch.zeros(())))
    with pytest.raises(DittoError, match="UNSLOTH_RETURN_LOGITS"):
        score_rows(net, ROWS)


def test_the_model_is_whole_after_an_error():
    net = tiny.model()
    batch = batch_of_rows(net, ROWS)
    expected = net(**batch.inputs).logits
    with pytest.raises(ZeroDivisionError):
        token_loss(net, batch, batch.targets[batch.scored][:, None], lambda *_: 1 / 0)
    assert torch.equal(net(**batch.inputs).logits, expected)


@pytest.mark.parametrize(("longest", "batch_sizes"), [(40, [3]), (300, [1, 1, 1])])
def test_rows_are_scored_in_their_order_and_long_ones_without_padding(longest, batch_sizes):
    net, sizes = tiny.model(max_position_embeddings=512).eval(), []
    rows = [Row(torch.randint(5, 99, (length,)).tolist(), 2) for length in (longest, 4, 9)]
    expected = [net(torch.tensor([row.tokens])).logits[0].log_softmax(1) for row in rows]
    score_rows(net, rows[1:])  # the head is checked once, by a pass of its own
    net.get_input_embeddings().register_forward_pre_hook(lambda _, arguments: sizes.append(len(arguments[0])))
    for row, logprobs, scores in zip(rows, expected, score_rows(net, rows), strict=True):
        of_targets = [logprobs[at - 1, row.tokens[at]].item() for at in range(2, len(row.tokens))]
        assert scores.logprobs == pytest.approx(of_targets, abs=1e-4)
    assert sizes == batch_sizes
