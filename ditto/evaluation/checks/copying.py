"""Teacher-forced accuracy on repeats that are right."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ditto import ranks
from ditto.data.examples import IGNORE, Row
from ditto.data.vocabulary import Vocabulary
from ditto.evaluation.check import Check
from ditto.evaluation.copy_texts import copy_tasks
from ditto.evaluation.trial import LocalTrial
from ditto.generation.decoding import Decoding
from ditto.metrics.intervals import Estimate, flatten, pooled_mean
from ditto.metrics.measure import Measure
from ditto.models.logprobs import Batch, batch_of_rows, first_predicted, read_logprobs
from ditto.models.structure import base_of, is_seq2seq, position_limit
from ditto.storage import Json
from ditto.text.words import completes_earlier_ngram

_STRUCTURED = ("json", "table", "code")
_BATCH_ROWS = 4


def copying(
    model: nn.Module, vocabulary: Vocabulary, sentences: Sequence[str], decoding: Decoding
) -> dict[str, Estimate | None]:
    """Accuracy on the tokens that complete an earlier trigram, by form, under the decoding's fixes."""
    tasks = [(form, _row(model, vocabulary, text)) for form, texts in copy_tasks(sentences).items() for text in texts]
    tasks.sort(key=lambda task: len(task[1].tokens))
    hits = ranks.map_batches(
        lambda rows: _hits(model, vocabulary, rows, decoding), [row for _, row in tasks], _BATCH_ROWS, "Copying"
    )

    def accuracy(*forms: str) -> Estimate | None:
        return pooled_mean([row for (form, _), row in zip(tasks, hits, strict=True) if form in forms])

    by_form = {f"copy_{form}": accuracy(form) for form in ("quotation", "name", *_STRUCTURED)}
    return {**by_form, "copy_structured": accuracy(*_STRUCTURED)}


def _row(model: nn.Module, vocabulary: Vocabulary, text: str) -> Row:
    tokens = (vocabulary.opening + vocabulary.encode(text))[: position_limit(base_of(model).config)]
    # An encoder-decoder model's right repeats are of its source.
    return Row(tokens, 1, tokens if is_seq2seq(model) else None, copied=completes_earlier_ngram(tokens, 3))


def _hits(model: nn.Module, vocabulary: Vocabulary, rows: list[Row], decoding: Decoding) -> list[list[float]]:
    places = [(index, at) for index, row in enumerate(rows) for at, copied in enumerate(row.copied) if copied]
    whole = batch_of_rows(model, rows)
    targets = torch.full_like(whole.targets, IGNORE)
    for index, at in places:
        targets[index, at - first_predicted(model)] = rows[index].tokens[at]

    def read(logits: Tensor, chunk: slice) -> Tensor:
        for row_logits, (index, at) in zip(logits, places[chunk], strict=True):
            decoding.fix(row_logits, rows[index].tokens[:at], vocabulary)
        return logits.argmax(1)

    chosen = read_logprobs(model, Batch(whole.inputs, targets), read, normalise=False).tolist()
    hits: list[list[float]] = [[] for _ in rows]
    for token, (index, at) in zip(chosen, places, strict=True):
        hits[index].append(float(token == rows[index].tokens[at]))
    return hits


def _run(trial: LocalTrial) -> Json:
    return flatten(copying(trial.model, trial.vocabulary, trial.sentences, trial.config))


CHECK = Check(
    {
        "copy_quotation": Measure("Copying a quotation", "copying", "lower", 0.05),
        "copy_name": Measure("Copying a name", "copying", "lower", 0.10),
        "copy_structured": Measure("Copying structure", "copying", "lower", 0.05),
        "copy_json": Measure("Copying JSON", "copying", "lower", 0.10),
        "copy_table": Measure("Copying a table", "copying", "lower", 0.10),
        "copy_code": Measure("Copying code", "copying", "lower", 0.10),
    },
    _run,
    LocalTrial,
)
