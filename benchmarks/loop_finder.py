"""The loop finder beside two other rules, how soon a row is stopped, and the reward beside an n-gram reward.

python -m benchmarks.loop_finder DATA, where DATA is the folder of real data that docs/contributing.md describes.
"""

import argparse
import json
import re
import time
from collections.abc import Callable
from pathlib import Path
from statistics import mean, median, quantiles
from typing import Any

from benchmarks.harness import print_table
from ditto import find_loop, loop_reward
from ditto.text.certainty import loop_is_certain

Rule = Callable[[str], object]
Answers = list[tuple[str, str]]

PASSAGE_CHARACTERS = 4000
CHECK_EVERY_CHARACTERS = 100  # about 24 tokens
LONG_CHARACTERS, LONG_CHECK_EVERY_CHARACTERS = 12_000, 2000
WORD_OR_MARK = re.compile(r"\w+|[^\w\s]")


def read_records(path: Path) -> Any:
    with path.open(encoding="utf-8") as file:
        return json.load(file) if path.suffix == ".json" else [json.loads(line) for line in file]


def labelled_answers(data: Path) -> Answers:
    """Each answer with its label. One that has none showed no sign of a loop."""
    labels = {(row["file"], row["index"]): row["label"] for row in read_records(data / "outputs" / "labels.jsonl")}
    return [
        (labels.get((name, index), "clean"), row.get("model_answer") or row["response"])
        for name in sorted({name for name, _ in labels})
        for index, row in enumerate(read_records(data / "outputs" / name))
    ]


def human_texts(data: Path) -> dict[str, list[str]]:
    def passages(pattern: str) -> list[str]:
        texts = [path.read_text(encoding="utf-8") for path in sorted(data.glob(pattern))]
        return [text[at : at + PASSAGE_CHARACTERS] for text in texts for at in range(0, len(text), PASSAGE_CHARACTERS)]

    def column(name: str, key: str) -> list[str]:
        return [row[key] for row in read_records(data / name)]

    return {
        "books": passages("books/*.txt"),
        "WikiText": passages("wikitext/wiki.test.raw"),
        "Dolly": column("chat/dolly_train.jsonl", "output"),
        "MBPP": column("prompts/mbpp.jsonl", "code"),
        "CNN/DailyMail": column("cnndm/test.jsonl", "article"),
    }


def antidoom_rule(text: str) -> bool:
    """At least four exact copies in a row, over at least 60 characters, with a unit of any length."""
    last_seen: dict[str, int] = {}
    compared_until: dict[int, int] = {}
    for index in range(len(text) - 29):
        gram = text[index : index + 30]
        period = index - last_seen.get(gram, index)
        last_seen[gram] = index
        if period and index >= compared_until.get(period, 0):
            end = index
            while end < len(text) and text[end] == text[end - period]:
                end += 1
            if end - index + period >= max(4 * period, 60):
                return True
            compared_until[period] = end
    return False


def gopher_rule() -> Rule:
    """datatrove's filter with its default thresholds. Words are split by a pattern, which spares installing spaCy."""
    from datatrove.data import Document
    from datatrove.pipeline.filters.gopher_repetition_filter import GopherRepetitionFilter
    from datatrove.utils.word_tokenizers import WordTokenizer

    class Words(WordTokenizer):
        """The one method that the filter calls."""

        word_tokenize = staticmethod(WORD_OR_MARK.findall)
        sent_tokenize = span_tokenize = None

    gopher = GopherRepetitionFilter(language=Words())
    return lambda text: gopher.filter(Document(text, id="")) is not True


def compare_rules(data: Path, answers: Answers) -> None:
    groups = {label: [text for given, text in answers if given == label] for label in ("loop", "clean", "borderline")}
    groups["human"] = [text for texts in human_texts(data).values() for text in texts]
    characters = sum(len(text) for texts in groups.values() for text in texts)
    rules: dict[str, Rule] = {"`find_loop`": find_loop, "Antidoom's rule": antidoom_rule, "Gopher": gopher_rule()}
    rows = []
    for name, rule in rules.items():
        began = time.process_time()
        flagged = [sum(bool(rule(text)) for text in texts) for texts in groups.values()]
        milliseconds = 1000 * (time.process_time() - began) * PASSAGE_CHARACTERS / characters
        rows.append([name, *map(str, flagged), f"{milliseconds:.1f}"])
    header = [f"Of {len(texts)} {label}" for label, texts in groups.items()]
    print_table(["Flagged by", *header, f"ms per {PASSAGE_CHARACTERS} characters"], rows)


def first_stop(text: str) -> int | None:
    step = LONG_CHECK_EVERY_CHARACTERS if len(text) > LONG_CHARACTERS else CHECK_EVERY_CHARACTERS
    lengths = range(step, len(text), step)
    return next((length for length in lengths if loop_is_certain(text[:length])), None)


def measure_stopping(answers: Answers) -> None:
    stops: dict[str, list[int | None]] = {}
    delays, saved = [], []
    for label, text in answers:
        loop, stop = find_loop(text), first_stop(text)
        if label == "loop":
            label = "loop to the end" if loop and not text[loop.end :].strip() else "loop that is left or missed"
        stops.setdefault(label, []).append(stop)
        if loop and stop and label == "loop to the end" and len(text) <= LONG_CHARACTERS:
            delays.append(stop - loop.onset)
            saved.append((len(text) - stop, len(text)))
    rows = [[label, str(len(found)), str(sum(map(bool, found)))] for label, found in stops.items()]
    print_table(["Answers", "Count", "Stopped"], rows)
    unwritten, total = map(sum, zip(*saved, strict=True))
    print(f"In the {len(delays)} stopped loops of up to {LONG_CHARACTERS} characters:")
    print(f"Characters from onset to stop: median {median(delays):.0f}, 90% within {quantiles(delays, n=10)[-1]:.0f}.")
    print(f"Of their text, {unwritten / total:.0%} is not written.\n")


def compare_rewards(data: Path, answers: Answers) -> None:
    from trl.rewards import get_repetition_penalty_reward

    clean = [text for label, text in answers if label == "clean"]
    human = human_texts(data)
    groups = {
        "Answers that loop": [text for label, text in answers if label == "loop"],
        "Clean answers": clean,
        "… with a table": [text for text in clean if re.search(r"\| *:?-{3}", text)],
        "… with a code block": [text for text in clean if "```" in text],
        "… that quote 20 characters or more twice": [
            text for text in clean if any(text.count(quoted) > 1 for quoted in re.findall(r'"([^"\n]{20,})"', text))
        ],
        "MBPP's solutions": human["MBPP"],
    }
    ngram_reward = get_repetition_penalty_reward()
    rows = []
    for name, texts in groups.items():
        rewards = loop_reward(texts), ngram_reward([WORD_OR_MARK.findall(text) for text in texts])
        cells = [cell for some in rewards for cell in (str(sum(reward < 0 for reward in some)), f"{mean(some):.3f}")]
        rows.append([name, str(len(texts)), *cells])
    print_table(["Texts", "Count", "`loop_reward`: penalised", "mean", "Trigram reward: penalised", "mean"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    answers = labelled_answers(data)
    compare_rules(data, answers)
    compare_rewards(data, answers)
    measure_stopping(answers)


if __name__ == "__main__":
    main()
