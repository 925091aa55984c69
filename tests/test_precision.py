"""Training in half precision beside float32, on the GPU if there is one."""

import pytest
import torch

from ditto import DittoConfig
from ditto.models.adapters import add_lora
from tests import tiny

HAS_GPU = torch.cuda.is_available()
RECIPES = {
    "default": DittoConfig(learn_data=False, answer_tokens=120, answers_per_round=4, task_share=0),
    "v0.1": DittoConfig.preset("v0.1", **tiny.RECIPE),
    "paper": DittoConfig.paper(),
}
# On a CPU the trainer has no float16.
PRECISIONS = ["bf16", "fp16"] if HAS_GPU else ["bf16"]


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_weights_move_as_they_do_in_float32(tmp_path, precision, recipe, lora):
    def move(**settings):
        net = tiny.stuck_model()
        net = add_lora(net, 4) if lora else net
        before = tiny.weights(net)
        trainer = tiny.trainer(tmp_path, RECIPES[recipe], net=net, learning_rate=1e-3, use_cpu=not HAS_GPU, **settings)
        # At its first scale, float16 would skip updates.
        if trainer.accelerator.scaler:
            trainer.accelerator.scaler = torch.amp.GradScaler(init_scale=64.0)
        return tiny.trained(trainer).cpu() - before

    assert torch.cosine_similarity(move(**{precision: True}), move(), dim=0) > 0.9
