"""Running the frozen lower layers only once, where just the upper ones are trained."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from torch import Tensor, nn

from ditto import ranks
from ditto.models.head import forward_replaced
from ditto.models.structure import base_of, is_checkpointing

# In these, all that a layer hands to the later ones is its hidden states. Others share keys or router logits.
_PLAIN_STACKS = frozenset({"llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "phi", "phi3", "gpt2", "gpt_neox"})


@dataclass(frozen=True)
class LowerLayers:
    """The layers below the first trained weight. Their output is the same for the model and for its reference."""

    layers: Sequence[nn.Module]

    @classmethod
    def of(cls, model: nn.Module) -> "LowerLayers":
        """None of the layers, unless skipping them is known to change nothing."""
        base = base_of(model)
        if base.config.model_type not in _PLAIN_STACKS or ranks.world_size() > 1 or isinstance(model, nn.DataParallel):
            return cls([])
        # Reentrant checkpointing gives no gradient to a layer whose input has none, as a kept output has not.
        if is_checkpointing(base):
            return cls([])
        stack = next(module for module in base.modules() if isinstance(module, nn.ModuleList))
        trained = {id(weight) for weight in model.parameters() if weight.requires_grad}
        trained_per_layer = [{id(weight) for weight in layer.parameters()} & trained for layer in stack]
        if not trained or set().union(*trained_per_layer) != trained:
            return cls([])
        return cls(list(stack)[: next(index for index, weights in enumerate(trained_per_layer) if weights)])

    @contextmanager
    def recording(self) -> Iterator[list[Tensor]]:
        """A list that is given their output, (batch, time, width), whenever they run inside the block."""
        outputs: list[Tensor] = []
        with ExitStack() as hooks:
            for last in self.layers[-1:]:
                hooks.enter_context(last.register_forward_hook(lambda _, __, output: outputs.append(output)))
            yield outputs

    @contextmanager
    def replaying(self, output: Tensor | None) -> Iterator[None]:
        """Inside the block they do no work and return `output`, (batch, time, width), if there is one."""
        with ExitStack() as patches:
            for layer in self.layers if isinstance(output, Tensor) else ():
                patches.enter_context(forward_replaced(layer, lambda *_, **__: output))
            yield
