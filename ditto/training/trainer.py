"""Drop-in replacements for the trainers of transformers."""

from transformers import Seq2SeqTrainer, Trainer

from ditto.training.updates import DittoUpdates


class DittoTrainer(DittoUpdates, Trainer):
    """A `Trainer` that also trains the model out of repetition loops.

    It takes all of `Trainer`'s arguments, and `ditto_config`, a `DittoConfig`. Evaluation is `Trainer`'s own.
    """


class DittoSeq2SeqTrainer(DittoUpdates, Seq2SeqTrainer):
    """The same for `Seq2SeqTrainer`: the source stays as it is, and repeats are on the decoder's side."""
