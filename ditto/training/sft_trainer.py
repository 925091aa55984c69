"""A drop-in replacement for TRL's SFTTrainer."""

from ditto.errors import require_extra
from ditto.training.updates import DittoUpdates

require_extra("trl", "DittoSFTTrainer")

from trl import SFTTrainer  # noqa: E402


class DittoSFTTrainer(DittoUpdates, SFTTrainer):
    """TRL's `SFTTrainer` with our updates. It takes all of its arguments, and `ditto_config`."""

    def _has_own_data_loss(self) -> bool:
        # TRL's loss has the experts' balancing term and its own log keys, and needs no full logits either.
        return True
