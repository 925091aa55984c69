"""Metrics of texts. The named cases restate users' reports."""

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ditto import DittoError, RepetitionMetric, mauve, score
from ditto.evaluation.mauve import mauve_of_features
from ditto.metrics.intervals import mean, proportion
from ditto.text.sentences import split_sentences
from tests import tiny


@given(st.lists(st.lists(st.sampled_from("abc"), max_size=15), min_size=1, max_size=4), st.sampled_from([2, 3, 4]))
def test_rep_n_is_the_mean_share_of_repeated_ngrams(texts, n):
    grams = [[tuple(words[i : i + n]) for i in range(len(words) - n + 1)] for words in texts]
    expected = [1 - len(set(some)) / len(some) if some else 0 for some in grams]
    assert score([" ".join(words) for words in texts])[f"rep_{n}"] == pytest.approx(sum(expected) / len(texts))


def test_rates_in_any_script():
    assert score(["结果是" + "蓝色" * 80])["rep_4"] > 0.9
    assert [score([unit * 20])["rep_sen"] for unit in ("It is red. ", "雨停了。")] == pytest.approx([0.95, 0.95])


@pytest.mark.parametrize(
    ("text", "rates"),
    [
        ("go go go go", (0.75, 0, 0)),
        ("x a b a b", (0, 0.4, 0)),
        ("Hi there. Hi there. Bye. Hi there.", (0, 2 / 7, 0.25)),
    ],
)
def test_consecutive_repetition(text, rates):
    result = score([text])
    assert tuple(result[f"consecutive_{level}"] for level in ("word", "phrase", "sentence")) == pytest.approx(rates)


def test_near_repeats_are_changed_sentences_and_not_exact_ones():
    text = "He won the cup in 1990. He won the cup in 1991. He won the cup in 1990. She sold her old boat."
    assert score([text])["near_repeat"] == 0.25


def test_sentences_split_inside_quotes_and_not_at_abbreviations():
    text = 'Dr. J. Lee paid 3.50. "Go. Now!" he said.\n1. Mix it\nit is red. it is'
    assert split_sentences(text) == [
        "Dr. J. Lee paid 3.50.",
        '"Go.',
        'Now!"',
        "he said.",
        "1. Mix it",
        "it is red.",
        "it is",
    ]


@pytest.mark.parametrize(
    ("text", "reference", "expected"),
    [
        ("кот спит дома", "кот спит дома", {"rouge1": 1, "rougeLsum": 1}),
        ("кот спит 7", "пёс лает 7", {"rouge1": 1 / 3}),
        ("雨停了", "雨大了", {"rouge1": 2 / 3}),
        ("नमस्ते दुनिया", "नमस्ते दोस्त", {"rouge1": 0.5}),
        ("Running cats", "run cat", {"rouge2": 1}),
        ("Rain fell hard. Trains ran late.", "Trains ran late. Rain fell hard.", {"rougeL": 0.5, "rougeLsum": 1}),
    ],
)
def test_rouge(text, reference, expected):
    result = score([text], [reference])
    assert {name: result[name] for name in expected} == pytest.approx(expected)


def test_rouge_agrees_with_perl(real_data, cli):
    path = real_data / "cnndm" / "realsumm_rouge.jsonl"
    perl = [json.loads(line)["scores"] for line in path.read_text().splitlines()]
    result = cli("score", path, "--references", path)
    for ours, theirs in (("rouge1", "1"), ("rouge2", "2"), ("rougeLsum", "l")):
        assert result[ours] == pytest.approx(np.mean([row[f"rouge_{theirs}_f_score"] for row in perl]), abs=0.005)


@pytest.mark.parametrize(("column", "published"), [("generated_result.0", 89.35), ("reference_text", 92.98)])
def test_published_diversity(real_data, cli, column, published):
    result = cli("score", real_data / "generations" / "wikitext_gpt2-xl_contrastive.json", "--column", column)
    assert 100 * result["diversity"] == pytest.approx(published, abs=0.1)


def test_intervals():
    assert proportion([False] * 20) == pytest.approx((0, 0, 0.161), abs=0.001)
    values = np.random.default_rng(1).normal(size=400)
    _, low, high = mean(values)
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.15)


def test_mauve_is_repeatable_and_tells_distributions_apart():
    first, second = np.random.default_rng(0).normal(size=(2, 100, 4)).astype("float32")
    result = mauve_of_features(first, second)
    assert result == mauve_of_features(first, second)
    assert result["mauve_spread"] > 0
    assert mauve_of_features(first, second + 9)["mauve"] < 0.1 < 0.7 < result["mauve"]


def test_mauve_warns_of_a_small_sample(saved, caplog):
    texts = [" ".join(tiny.prose(seed).split()[:10]) for seed in range(50)]
    assert mauve(texts, texts, featuriser=str(saved / "gpt2"), seeds=1)["mauve"] == pytest.approx(1)
    assert "50 texts a side of about 10 words" in caplog.text


def test_the_evaluate_metric(tmp_path):
    result = RepetitionMetric(cache_dir=str(tmp_path)).compute(predictions=["It is red. " * 20, "Fine."])
    assert (result["loop_rate"], result["count"]) == (0.5, 2)


@pytest.mark.parametrize("arguments", [([],), ("one string",), ([None],), (["a"], ["a", "b"])])
def test_bad_input(arguments):
    with pytest.raises(DittoError):
        score(*arguments)


def test_score_imports_nothing_heavy(saved):
    program = (
        "import sys; from ditto.cli.main import main; main(['score', sys.argv[1]]);"
        "print({'torch', 'transformers', 'datasets', 'nltk', 'matplotlib'} & set(sys.modules))"
    )
    output = subprocess.run(
        [sys.executable, "-c", program, saved / "texts.txt"], capture_output=True, text=True, check=True
    )
    assert "60 texts" in output.stdout
    assert output.stdout.endswith("set()\n")
