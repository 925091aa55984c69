"""Ways to spread a model or its batches that ditto's updates cannot follow. Each is mended or refused at the start."""

import logging
from typing import Any

from accelerate import DistributedType
from torch import nn

from ditto.errors import DittoError
from ditto.models.structure import base_of, is_checkpointing

logger = logging.getLogger(__name__)


def avoid_data_parallel(args: Any) -> None:
    """DataParallel copies the model for each call, without autocast. Accumulating on one GPU gives the same update."""
    if args.n_gpu > 1:
        logger.warning(
            "%d GPUs are visible, and only the first is used. To use all, start with `accelerate launch`.", args.n_gpu
        )
        args.gradient_accumulation_steps *= args.n_gpu
        args._n_gpu = 1


def check_placement(model: nn.Module, accelerator: Any) -> None:
    parallelism = getattr(accelerator, "parallelism_config", None)
    if parallelism and parallelism.non_data_parallel_size > 1:
        raise DittoError("Tensor, context and sequence parallelism are not supported. Use DDP, ZeRO or FSDP2.")
    if len(places := set((getattr(base_of(model), "hf_device_map", None) or {}).values())) > 1:
        raise DittoError(
            f"device_map has spread the model over {len(places)} devices, which is not supported. Load it on one, "
            "with LoRA and in 4 bits if need be, or leave out device_map and launch with ZeRO-3 or FSDP2."
        )


def check_checkpointing(model: nn.Module, accelerator: Any) -> None:
    """For a recipe with several forward passes before one backward, in which DDP would meet each weight twice."""
    is_ddp = accelerator.distributed_type in (DistributedType.MULTI_GPU, DistributedType.MULTI_CPU)
    functions = (getattr(module, "_gradient_checkpointing_func", None) for module in model.modules())
    is_reentrant = any(getattr(function, "keywords", {}).get("use_reentrant") for function in functions)
    if is_ddp and is_reentrant and is_checkpointing(model):
        raise DittoError(
            "DDP does not work with reentrant gradient checkpointing here. "
            'Set gradient_checkpointing_kwargs={"use_reentrant": False}.'
        )
