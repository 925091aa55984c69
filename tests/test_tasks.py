"""Each checker takes the right answer in any wrapping, and refuses every way of spoiling it."""

import json
import re
from collections import Counter

import pytest

from ditto.errors import DittoError
from ditto.seeding import rng_for
from ditto.tasks.catalog import KINDS, make_tasks
from ditto.tasks.content import draw_rows
from ditto.tasks.requests import long_requests
from ditto.tasks.text_check import holds_records
from ditto.tasks.user_tasks import is_right, read_tasks

SPLITS = ("train", "validation", "test")
LOOP = "I hope that this is of some help to you. " * 20


def one_of_each_form(split, chat=True):
    most_forms = max(len(kind.forms[split]) for kind in KINDS)
    return list({(task.kind, task.form): task for task in make_tasks(split, most_forms * len(KINDS), 0, chat)}.values())


@pytest.fixture(scope="module", params=SPLITS)
def tasks(request):
    return one_of_each_form(request.param)


def wrongly_judged(tasks, outputs_of, verdict):
    return [(task.form, text) for task in tasks for text in outputs_of(task) if task.is_solved(text) != verdict]


def spoiled(items):
    """Every way to drop, double or swap one item, and a loop on the last."""
    for at in range(len(items)):
        yield items[:at] + items[at + 1 :]
        yield items[: at + 1] + items[at:]
        if at and items[at] != items[at - 1]:
            yield [*items[: at - 1], items[at], items[at - 1], *items[at + 1 :]]
    yield items + items[-1:] * 20


def spoiled_json(value):
    if isinstance(value, list):
        yield from spoiled(value)
    if isinstance(value, dict):
        for key, item in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            yield from (value | {key: changed} for changed in spoiled_json(item))
        yield value | {"more": 1}
    if not isinstance(value, list | dict):
        yield f"{value}x"


def test_the_own_answer_passes_in_any_wrapping(tasks):
    def wrapped(task):
        yield task.answer
        yield f"Sure! Here is what you asked for:\n\n{task.answer}\n\nLet me know if you need anything else."
        yield f"<think>\nPerhaps {task.answer}\n</think>\n\n{task.answer}"
        yield task.answer if "```" in task.answer else f"```text\n{task.answer}\n```"

    assert wrongly_judged(tasks, wrapped, True) == []


def test_silence_an_echo_and_unfinished_reasoning_fail(tasks):
    assert wrongly_judged(tasks, lambda task: ["", " \n", task.prompt, f"<think>{task.answer}"], False) == []


def test_an_answer_that_runs_on_fails(tasks):
    def running_on(task):
        return [f"{task.answer}\n\n{task.answer}", f"{task.answer}\n\n{LOOP}", f"{LOOP}\n\n{task.answer}"]

    assert wrongly_judged(tasks, running_on, False) == []


def test_an_answer_cut_at_any_word_fails(tasks):
    def cut(task):
        whole = task.answer.removesuffix("</tool_call>")
        return [whole[: word.end() - 1] for word in re.finditer(r"\w+", whole)]

    assert wrongly_judged(tasks, cut, False) == []


def test_a_line_dropped_doubled_swapped_or_looping_fails(tasks):
    def with_spoiled_lines(task):
        lines = [line for line in task.answer.splitlines() if line]
        # What a table's prompt already shows need not be written again.
        kept = sum(line in task.prompt.splitlines() for line in lines) if task.kind == "table" else 0
        return ["\n".join(lines[:kept] + changed) for changed in spoiled(lines[kept:])]

    in_lines = [task for task in tasks if task.kind not in ("schema", "code")]
    assert wrongly_judged(in_lines, with_spoiled_lines, False) == []


def test_spoiled_json_fails(tasks):
    schemas = [task for task in tasks if task.kind == "schema"]
    assert wrongly_judged(schemas, lambda task: map(json.dumps, spoiled_json(json.loads(task.answer))), False) == []


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_an_item_dropped_doubled_swapped_or_looping_fails(kind, monkeypatch):
    """Draws an exercise again from spoiled content, which gives a wrong answer that is still well formed."""
    forms = [form for split in SPLITS for form in kind.forms[split] if form.sizes[0] > 1]
    size, module = 3, kind.draw.__module__

    def exercise(form, rows):
        monkeypatch.setattr(f"{module}.draw_rows", lambda *_: rows)
        count = size if kind.name == "table" else len(rows)
        return kind.draw(form.wordings[0], form.layout, count, rng_for("exercise"))

    rows = draw_rows(size, rng_for("rows"))
    given = draw_rows(7, rng_for("given"))[-2:] if kind.name == "table" else []
    for form in forms:
        right = exercise(form, given + rows)
        for changed in spoiled(rows):
            if len(changed) > 10 and kind.name in ("quote", "repeat"):
                continue  # more than there are sentences or number words
            wrong = exercise(form, given + changed)
            is_reordered_object = kind.name == "schema" and json.loads(wrong.answer) == json.loads(right.answer)
            is_same = (
                wrong.answer == right.answer or is_reordered_object or (len(changed) == size and kind.name == "repeat")
            )
            assert is_same or not right.accepts(wrong.answer), (form.name, wrong.answer)


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("1. **Ben**: 30\n2. **Zoe**: 41\n3. **Leo**: 25", True),
        ("| Name | Age |\n|---|---|\n| Ben | 30 |\n| Zoe | 41 |\n| Leo | 25 |", True),
        ("For Ben, Zoe and Leo:\n* ben - 30\n* zoe - 41\n* leo - 25\nThe oldest of the three is Zoe.", True),
        ("| Name | Age |\n|---|---|\n| Sam | 19 |\n| Ben | 30 |\n| Zoe | 41 |\n| Leo | 25 |", False),
        ("1. Ben: 30\n2. Zoe: 41\n2. Leo: 25", False),
        ("Ben: 30\nZoe: 41\nLeo: 25\nSam: 19", False),
        ("Ben: 30\nZoe: 41\nLeo: 25, Sam", False),
        ("Ben: 30\nZoe: 14\nLeo: 25", False),
        ("Ben: 30\nZoe: 41\nLeo: 25.5", False),
        ("Ben: 30, Zoe: 41, Leo: 25", False),
    ],
)
def test_records_may_be_laid_out_freely_but_not_changed(text, verdict):
    assert holds_records(text, ["Ben: 30", "Zoe: 41", "Leo: 25"], on_own_lines=True) == verdict


def train_task(form):
    return next(task for task in one_of_each_form("train") if task.form == form)


def test_a_table_may_leave_out_the_given_rows_but_not_just_one():
    task = train_task("orders in CSV")
    heading, first, _, *new = task.answer.splitlines()
    assert task.is_solved("\n".join(new))
    assert task.is_solved("\n".join([heading, *new]))
    assert not task.is_solved("\n".join([heading, first, *new]))


def test_arguments_may_go_by_position_or_through_a_variable():
    task = train_task("moves")
    place = re.search(r'to=(".*")', task.answer)[1]
    calls = task.answer.replace("item=", "").replace(f"to={place}", "target")
    assert task.is_solved(f"target = {place}\n{calls}")
    assert not task.is_solved(f"target = 'elsewhere'\n{calls}")


def test_code_may_be_followed_by_its_output():
    task = train_task("tuple")
    assert task.is_solved(f"{task.answer}\nIt prints:\n```python\n{task.answer.partition(' = ')[2]}")


def test_code_must_parse_and_is_never_run(tmp_path):
    task, trace = train_task("limits"), tmp_path / "trace"
    assert task.is_solved(task.answer.replace("python\n", f"python\nopen({str(trace)!r}, 'w')\n"))
    assert not trace.exists()
    assert not task.is_solved(task.answer.replace("python\n", "python\nif:\n"))


@pytest.mark.parametrize("output", ["[" * 1500, "(" * 1500, "a\0b", "\ud800", "```", '{"a": 1e99999999999999999999}'])
def test_junk_fails_without_an_error(output):
    assert not any(task.is_solved(output) for task in make_tasks("validation", 21, 0))


@pytest.mark.parametrize("split", SPLITS)
def test_a_base_model_is_judged_up_to_the_end_of_its_task(split):
    tasks = one_of_each_form(split, chat=False)
    assert not any(task.prompt[-1].isspace() for task in tasks)
    assert wrongly_judged(tasks, lambda task: [task.answer, f"{task.answer}\n{LOOP}"], True) == []
    assert wrongly_judged(tasks, lambda task: ["", LOOP, re.sub(r"\w+\W*$", "", task.answer)], False) == []


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_the_splits_share_no_name_wording_or_layout(kind):
    for parts_of in (lambda form: [form.name], lambda form: form.wordings, lambda form: [form.layout]):
        by_split = [{part for form in kind.forms[split] for part in parts_of(form)} for split in SPLITS]
        assert len(set().union(*by_split)) == sum(map(len, by_split))


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_every_wording_suits_its_forms_at_both_ends_of_their_sizes(kind):
    for form in (form for split in SPLITS for form in kind.forms[split]):
        for index, wording in enumerate(form.wordings):
            exercise = kind.draw(wording, form.layout, form.sizes[-(index % 2)], rng_for(form.name, index))
            assert exercise.accepts(exercise.answer), (form.name, wording)
            assert exercise.answer.startswith(exercise.opening)


@pytest.mark.parametrize("chat", [True, False])
def test_tasks_depend_on_the_seed_alone(chat):
    assert make_tasks("train", 10, 1, chat) == make_tasks("train", 30, 1, chat)[:10] != make_tasks("train", 10, 2, chat)


def test_tasks_go_round_the_kinds_and_forms_evenly():
    tasks = make_tasks("validation", 100, 0)
    for kind in KINDS:
        counts = Counter(task.form for task in tasks if task.kind == kind.name)
        assert len(counts) == len(kind.forms["validation"])
        assert max(counts.values()) - min(counts.values()) <= 1
        assert counts.total() in (14, 15)


def test_bad_arguments_are_named():
    with pytest.raises(DittoError, match="Did you mean 'validation'"):
        make_tasks("valid", 1, 0)
    with pytest.raises(DittoError, match="0 or more"):
        make_tasks("test", -1, 0)
    with pytest.raises(DittoError, match="built-in requests"):
        long_requests(10**6, 0)


def test_long_requests_are_distinct_and_seeded():
    requests = long_requests(2000, 0)
    assert len(set(requests)) == 2000
    assert long_requests(20, 0) == requests[:20] != long_requests(20, 1)


@pytest.mark.parametrize(
    ("answer", "output", "verdict"),
    [
        ("New York.", "It is in new\nyork, I think.", True),
        ("York", "Yorkshire", False),
        ("北京", "答案是北京。", True),
        ("42", "It is 42.", True),
        ("42", "It is 42.5, -42 or 142.", False),
        ("Paris", "<think>Paris?</think>Rome", False),
        ("Paris", f"Paris. {LOOP}", False),
        (LOOP.strip(), LOOP, True),
        ("600 * 2 = 1200\n#### 1200", "So it is $1,200.00.", True),
        ("600 * 2 = 1200\n#### 1200", "1200 less 5 is 1195", False),
        ("Think.\n#### yes", "Yes, it is.", True),
        ("#### Title\n7", "7", False),
        ('{"a": [1, 2], "b": true}', '```json\n{"b": true,\n"a": [1.0, 2]}\n```', True),
        ('{"a": [1, 2], "b": true}', '{"a": [1, 2], "b": 1}', False),
        ('{"a": 1}', '{"a": 1, "a": 1}', False),
        ('{"a": 1}', '[{"a": 1}', False),
    ],
)
def test_what_counts_as_right_in_the_users_tasks(answer, output, verdict):
    assert is_right(answer, output) == verdict


def saved_records(tmp_path, *records):
    path = tmp_path / "tasks.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def turns(**contents):
    return [{"role": role, "content": content} for role, content in contents.items()]


def test_pairs_are_read_as_tasks(tmp_path):
    (task,) = read_tasks(saved_records(tmp_path, {"question": "6 * 7?", "answer": "42"}))
    assert (task.prompt, task.answer, list(task.conversation)) == ("6 * 7?", "42", turns(user="6 * 7?"))
    assert task.is_solved("That is 42.")
    assert not task.is_solved("That is 24.")


def test_a_system_prompt_is_kept(tmp_path):
    (task,) = read_tasks(saved_records(tmp_path, {"messages": turns(system="Be brief.", user="Hi", assistant="Hello")}))
    assert (task.prompt, list(task.messages)) == ("Hi", turns(system="Be brief.", user="Hi"))


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([{"text": "Hi"}], "record 1 has no answer"),
        ([{"messages": turns(user="Hi")}], "record 1 has no answer"),
        ([{"prompt": "Hi", "completion": "Hello"}, {"prompt": "Bye"}], "record 2 has no answer"),
        ([{"prompt": "Hi", "completion": " "}], "record 1 has (an empty|no) answer"),
        ([{"messages": turns(assistant="Hello")}], "record 1 has no prompt"),
    ],
)
def test_a_record_that_is_no_task_is_named(tmp_path, records, message):
    with pytest.raises(DittoError, match=message):
        read_tasks(saved_records(tmp_path, *records))
