"""oneDNN's products against torch's own. The tiny models' layers would be too small for it."""

import pytest
import torch

from ditto import DittoConfig
from ditto.data.examples import Prompt
from ditto.data.vocabulary import Vocabulary
from ditto.generation.decoding import Decoding
from ditto.generation.local import LocalGenerator
from ditto.models import onednn
from ditto.models.adapters import add_lora
from tests import tiny

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch was built without oneDNN")


@pytest.fixture
def use_onednn(monkeypatch):
    def switch_on():
        products, linear = [], onednn.linear
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
        monkeypatch.setattr(onednn, "_SMALLEST_LAYER", 1)
        monkeypatch.setattr(onednn, "linear", lambda *operands: products.append(1) or linear(*operands))
        return products

    return switch_on


def with_lora(net):
    net = add_lora(net, 2)
    for name, weight in net.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.1)
    return net.eval()


@pytest.mark.parametrize("family", ["llama", "gpt2", "opt"])
@pytest.mark.parametrize("lora", [False, True])
def test_training_reaches_the_same_weights(use_onednn, tmp_path, family, lora):
    def trained():
        net = with_lora(tiny.model(family)) if lora else tiny.model(family)
        trainer = tiny.trainer(tmp_path, DittoConfig.paper(), net=net, optim="sgd", learning_rate=0.5)
        with onednn.onednn_layers(net, is_training=True):
            trainer.train()
        assert not any("forward" in vars(layer) for layer in net.modules() if isinstance(layer, torch.nn.Linear))
        return net.state_dict()

    expected, products = trained(), use_onednn()
    torch.testing.assert_close(trained(), expected, rtol=1e-3, atol=1e-5)
    assert len(products) > 50


@pytest.mark.parametrize("family", ["llama", "gpt2", "opt"])
def test_generation_writes_the_same_tokens_also_after_the_weights_change(use_onednn, family):
    def written():
        net = with_lora(tiny.model(family))
        generator = LocalGenerator(net, Vocabulary(tiny.tokenizer()), ends=())
        prompts, decoding = [Prompt([5, 6, 7]), Prompt([9, 8])], Decoding(new_tokens=12)
        first = generator.complete(prompts, decoding)
        for weight in net.parameters():
            weight.data.add_(torch.randn_like(weight), alpha=0.1)
        return first, generator.complete(prompts, decoding)

    expected, products = written(), use_onednn()
    assert written() == expected
    assert expected[0] != expected[1]
    assert products
