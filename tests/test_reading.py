"""Files as people save them, and how they become training data."""

import bz2
import gzip
import json
import lzma
import textwrap
import zipfile
from functools import partial

import datasets
import pyarrow.parquet
import pytest

from ditto import DittoError
from ditto.data.corpus import DataConfig, Encoder, build_corpus
from ditto.data.vocabulary import Vocabulary
from ditto.io import files
from ditto.io.reading import ReadOptions, Source
from tests import tiny

TEXTS = ["Café, at nine.", "雨停了; then sun."]
LINES = "\n".join(TEXTS)
JSONL = "\n".join(json.dumps({"id": n, "text": text}) for n, text in enumerate(TEXTS))
SAVED = {
    "a.txt": LINES.encode(),
    "bom.TXT": f"\n{TEXTS[0]}\r\n \r\n{TEXTS[1]}\r\n".encode("utf-8-sig"),
    "wide.txt": LINES.encode("utf-16"),
    "a.txt.gz": gzip.compress(LINES.encode()),
    "a.JSONL.BZ2": bz2.compress(JSONL.encode()),
    "a.jsonl.xz": lzma.compress(JSONL.encode("utf-16")),
    "nulls.jsonl": f'{{"text": null}}\n\n{JSONL.replace("text", "Text")}\n'.encode(),
    "first_empty.jsonl": f'{{"id": 9}}\n{JSONL}'.encode(),
    "list.jsonl": json.dumps(TEXTS, indent=1).encode(),
    "spaced.csv": f'id, text\n1, "{TEXTS[0]}"\n2, {TEXTS[1]}\n'.encode(),
    "null_first.jsonl": f'{{"text": null, "id": "a"}}\n{JSONL}'.encode(),
    "id_first.jsonl": f'{{"id": "a"}}\n{JSONL}'.encode(),
    "lone.jsonl": JSONL.replace("text", "tweet").encode(),
    "nested.jsonl": "\n".join(json.dumps({"id": "a", "data": {"text": text}}) for text in TEXTS).encode(),
    "a.jl": JSONL.encode(),
    "records.txt": JSONL.encode(),
    "indented.log": "\n".join(json.dumps({"text": text}, indent=2) for text in TEXTS).encode(),
    "a.jsonl.zst": pyarrow.compress(JSONL.encode(), "zstd", asbytes=True),
    "lines.json": JSONL.encode(),
    "list.json": json.dumps(TEXTS).encode(),
    "wrapped.json": json.dumps({"name": "x", "data": [{"text": text} for text in TEXTS]}).encode(),
    "columns.json": json.dumps({"id": [1, 2], "text": TEXTS}).encode(),
    "a.csv": f'id,text\n1,"{TEXTS[0]}"\n,\n2,\n3,{TEXTS[1]}\n'.encode(),
    "excel.CSV": f'My export\r\n\r\nID; TEXT \r\n1;{TEXTS[0]}\r\n2;"{TEXTS[1]}"\r\n'.encode("utf-8-sig"),
    "a.tsv": f"text\tid\n{TEXTS[0]}\t1\n{TEXTS[1]}\t2\n".encode("utf-16"),
}
BROKEN = {
    "latin.txt": (b"fine\ncaf\xe9\n", "line 2.*--encoding"),
    "binary.txt": (b"hello\0\1\2", "--encoding"),
    "cell.csv": (b"uid,said\n1,hello there\n2,response\n3,more\n", "--column"),
    "quoted.csv": (b'said\n"hello\n\nresponse\nthere"\nmore\n', "--column"),
    "ids.jsonl": (b'{"id": "a b", "model": "big one"}', "id, model.*--column"),
    "unclear.jsonl": (b'{"before": "Some words.", "after": ["More words."]}', "before, after.0.*--column"),
    "image.jsonl": (b'{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}', "line 1.*image_url"),
    "cut.jsonl.zst": (pyarrow.compress(JSONL.encode(), "zstd", asbytes=True)[:-9], "Cannot read"),
    "cut.jsonl": (b'{"text": "a"}\n\n{"text": "b\n', "line 3"),
    "cut.json": (b'[\n"a",\n"b",\n', "line 4"),
    "two.jsonl": (b'{"text": "a", "content": "b"}', "text, content.*--column"),
    "number.jsonl": (b'{"text": "a"}\n{"text": 5}', "line 2.*found int"),
    "deep.jsonl": (b'{"a":' * 50 + b"1" + b"}" * 50, "limit of 32"),
    "deeper.json": (b"[" * 100_000, "nested too deeply"),
    "ragged.csv": (b"id,text\n1,a\n2,b,c\n", "line 3"),
    "quote.csv": (b'id,text\n1,"a\n2,b\n', "line 2"),
    "headless.csv": (b"a,b\nc,d\n", "--column"),
    "cut.txt.gz": (gzip.compress(b"hello" * 99)[:-9], "Cannot read"),
    "a.parquet": (b"not parquet", "Parquet"),
}


def read(path, **options):
    return [document.text for document in Source(str(path), ReadOptions(**options)).documents()]


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_texts(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name])
    assert read(tmp_path / name) == TEXTS


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_names_the_place_and_the_fix(tmp_path, name):
    (tmp_path / name).write_bytes(BROKEN[name][0])
    with pytest.raises(DittoError, match=BROKEN[name][1]):
        read(tmp_path / name)


def test_a_folder_of_parquet_and_zip(tmp_path, caplog):
    pyarrow.parquet.write_table(pyarrow.table({"Text": [*TEXTS, None]}), tmp_path / "a.parquet")
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("b.jsonl", JSONL)
    (tmp_path / "README.md").write_text("About this data.")
    assert read(tmp_path) == TEXTS * 2
    assert "left out 1 records" in caplog.text
    assert "Passing over" in caplog.text


def test_notes_beside_records_are_no_data(tmp_path):
    (tmp_path / "a.jsonl").write_text(JSONL)
    for name in ("CHANGELOG.md", "method.md"):
        (tmp_path / name).write_text("About this data.")
    assert read(tmp_path) == TEXTS


@pytest.mark.parametrize("name", ["dev", "eval"])
def test_a_saved_data_set_with_its_splits(tmp_path, name):
    splits = {"train": {"text": TEXTS}, name: {"text": ["Held out."]}}
    datasets.DatasetDict({split: datasets.Dataset.from_dict(rows) for split, rows in splits.items()}).save_to_disk(
        tmp_path
    )
    source = Source(str(tmp_path))
    assert [document.text for document in source.documents("train")] == TEXTS
    assert [document.text for document in source.documents("validation")] == ["Held out."]


def test_a_gated_data_set_says_so(monkeypatch):
    def refuse(*name, streaming):
        raise datasets.exceptions.DatasetNotFoundError("Dataset 'some/data' is a gated dataset on the Hub.")

    monkeypatch.setattr(datasets, "load_dataset", refuse)
    with pytest.raises(DittoError, match="Ask for access"):
        Source("some/data")


def test_a_summariser_passes_over_files_with_no_pairs(tmp_path, caplog):
    (tmp_path / "outputs.jsonl").write_text('{"summary": "a"}')
    (tmp_path / "validation.jsonl").write_text('{"article": "b", "highlights": "c"}')
    assert Source(str(tmp_path), purpose="seq2seq").splits == {"validation"}
    assert "outputs.jsonl, which holds no pairs" in caplog.text


def test_flags_settle_what_is_ambiguous(tmp_path):
    (tmp_path / "a.csv").write_bytes("text,content\nx,café\n".encode("cp1252"))
    assert read(tmp_path / "a.csv", column="Content", encoding="cp1252") == ["café"]


def test_hard_wrapped_paragraphs_are_joined_and_lines_are_not(tmp_path):
    paragraphs = [tiny.prose(seed, 12) for seed in range(4)]
    (tmp_path / "book.txt").write_text("\n\n".join(textwrap.fill(text, 70) for text in paragraphs))
    assert read(tmp_path / "book.txt") == paragraphs
    lines = [tiny.prose(seed, 3) for seed in range(8)]
    (tmp_path / "lines.txt").write_text("\n".join([*lines[:4], "", *lines[4:]]))
    assert read(tmp_path / "lines.txt") == lines


def test_real_books_are_unwrapped(real_data):
    texts = read(real_data / "books" / "pride_and_prejudice.txt")
    assert max(map(len, texts)) > 1000
    assert "".join("".join(texts).split()) == "".join(
        (real_data / "books" / "pride_and_prejudice.txt").read_text("utf-8-sig").split()
    )


def test_an_overlong_record_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("ok\n" + "x" * 99)
    with pytest.raises(DittoError, match=r"line 2.*limit"):
        list(files.read_lines(tmp_path / "a.txt", None, limit=50))


def test_an_empty_string_is_a_text_and_a_missing_one_shifts_no_reference(tmp_path, cli):
    rows = [("", "a"), (None, "b"), ("c", None), ("d", "d")]
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"text": a, "reference": b}) for a, b in rows))
    assert cli("score", tmp_path / "a.jsonl")["count"] == 3
    assert cli("score", tmp_path / "a.jsonl", "--references", tmp_path / "a.jsonl")["rouge1"] == 0.5


def test_a_hub_data_set(monkeypatch):
    splits = {name: datasets.Dataset.from_dict({"text": [f"{name}\n"]}) for name in ("train", "validation", "test")}
    monkeypatch.setattr(
        datasets, "load_dataset", lambda *name, streaming: splits if name == ("some/data", "raw") else None
    )
    source = Source("some/data", ReadOptions(subset="raw"), "causal")
    assert [(document.text, document.continued) for document in source.documents("test")] == [("test", True)]


def test_a_streamed_data_set_fetches_only_the_split_that_is_read(monkeypatch, tmp_path):
    (tmp_path / "test.jsonl").write_text('{"text": "Fine."}')
    (tmp_path / "train.jsonl").write_text("damaged, which shows if it is read")
    files = {split: str(tmp_path / f"{split}.jsonl") for split in ("test", "train")}
    load = partial(datasets.load_dataset, "json", data_files=files, cache_dir=tmp_path / "cache")
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, streaming: load(streaming=streaming))
    with pytest.raises(DittoError):
        Source("some/data")
    assert [document.text for document in Source("some/data", ReadOptions(streaming=True)).documents("test")] == [
        "Fine."
    ]


@pytest.mark.parametrize(
    "record",
    [
        {"instruction": "Say", "input": "hi", "output": "Hi.", "prompt": "unused"},
        {"prompt": "Say\n\nhi", "completion": "Hi."},
        {"prompt": [{"role": "user", "content": "Say\n\nhi"}], "completion": [{"role": "assistant", "content": "Hi."}]},
        {"messages": [{"role": "user", "content": "Say\n\nhi"}, {"role": "assistant", "content": "Hi."}]},
    ],
)
def test_chat_forms(tmp_path, record):
    (tmp_path / "a.jsonl").write_text(json.dumps(record))
    (document,) = Source(str(tmp_path / "a.jsonl"), purpose="causal").documents()
    assert document.messages == ({"role": "user", "content": "Say\n\nhi"}, {"role": "assistant", "content": "Hi."})


@pytest.mark.parametrize("named_test", [False, True])
def test_held_out_text_is_never_trained_on_and_nothing_is_lost(tmp_path, named_test):
    lines, folder = [f"Line {number} is here." for number in range(50)], tmp_path / "data"
    folder.mkdir()
    (folder / "train.txt").write_text("\n".join(lines * 2))
    if named_test:
        (folder / "test.txt").write_text("\n".join(lines[:7]))
    vocabulary = Vocabulary(tiny.tokenizer())
    corpus = build_corpus(
        Source(str(folder), purpose="causal"), Encoder(vocabulary, DataConfig(), False), 16, 999, tmp_path
    )
    train = set(vocabulary.decode([token for row in corpus.train for token in row["input_ids"]]).splitlines())
    validation, test = (
        set(vocabulary.decode(part[0].tokens).splitlines()) for part in (corpus.validation, corpus.test)
    )
    assert sorted([*train, *validation, *test]) == sorted(lines)
    assert (test == set(lines[:7])) == named_test
