"""The summaries of a `ditto evaluate` run, beside transformers' generate with the checkpoint's own settings."""

import argparse
import json
from pathlib import Path
from statistics import fmean

from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from benchmarks.harness import print_table
from ditto import storage
from ditto.metrics.rouge import rouge
from ditto.models.onednn import onednn_layers
from ditto.storage import Json

_MATCHED_CHARACTERS = 200


def read_lines(path: Path) -> list[Json]:
    with path.open(encoding="utf-8") as file:
        return list(map(json.loads, file))


def stock_summaries(name: str, articles: list[str]) -> list[str]:
    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    inputs = (tokenizer(article, truncation=True, max_length=1024, return_tensors="pt") for article in articles)
    with onednn_layers(model):
        return [tokenizer.decode(model.generate(**each)[0], skip_special_tokens=True) for each in inputs]


def row_of(name: str, summaries: list[str], references: list[str]) -> list[str]:
    scores = rouge(summaries, references)
    figures = [
        "{:.1f} [{:.1f}, {:.1f}]".format(*(100 * x for x in scores[kind])) for kind in scores if kind != "rougeL"
    ]
    words = [f"{fmean(len(text.split()) for text in texts):.0f}" for texts in (summaries, references)]
    return [name, str(len(summaries)), *figures, *words]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the folder of the evaluation")
    parser.add_argument("data", type=Path, help="the folder with test.jsonl and realsumm_rouge.jsonl")
    options = parser.parse_args()

    results, pairs = storage.load(options.run / "results.json"), read_lines(options.data / "test.jsonl")
    by_beginning = {pair["article"][:_MATCHED_CHARACTERS]: pair for pair in pairs}
    used = [by_beginning[sample["prompt"][:_MATCHED_CHARACTERS]] for sample in results["samples"]]
    references, ours = [pair["highlights"] for pair in used], [sample["text"] for sample in results["samples"]]
    stock = stock_summaries(results["model"], [pair["article"] for pair in used])
    published = [row for row in read_lines(options.data / "realsumm_rouge.jsonl") if row["system"] == "bart_out"]
    rows = [
        row_of("ditto", ours, references),
        row_of("transformers", stock, references),
        row_of("BART's authors", [row["summary"] for row in published], [row["reference"] for row in published]),
    ]
    print_table(["Summaries", "Pairs", "ROUGE-1", "ROUGE-2", "ROUGE-Lsum", "Words", "Of the references"], rows)
    print(f"{sum(one.strip() == other.strip() for one, other in zip(ours, stock, strict=True))} summaries are equal.")


if __name__ == "__main__":
    main()
