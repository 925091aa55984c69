"""Conversations as tokens, through the model's own chat template."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError

from ditto.data.examples import Example
from ditto.data.vocabulary import Vocabulary
from ditto.errors import DittoError
from ditto.io.messages import Message
from ditto.io.replies import Reply

Tools = Sequence[dict[str, Any]]

# Unicode's noncharacters, which no text holds. A mark gives its turn, and whether it stands before a tool call.
_MARK = re.compile("\ufdd0([0-9]+)(call)?\ufdd1")
_THINK_TAG = re.compile("(</?think>)")
_EMPTY_REASONING = re.compile(r"(\s*<think>\s*</think>\s*)?")
_CLOSING_TOKENS = 3  # templates may put white space between the answer and the end of the turn


def encode_chat(messages: Sequence[Message], vocabulary: Vocabulary, tools: Tools = ()) -> Example:
    """The template's exact tokens. Learned are the assistant's words and the token that ends each of its turns.

    Its reasoning and tool calls are learned too, where the template shows them.
    """
    tokenizer = vocabulary.tokenizer
    if not tokenizer.chat_template:
        raise DittoError(
            "The data holds conversations, but the tokenizer has no chat template. Use the model's instruct version, "
            "save a chat_template with the tokenizer, or train on one column as plain text with --column."
        )
    text = _render(tokenizer, messages, tools)
    encoding = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    tokens, offsets = encoding["input_ids"], encoding["offset_mapping"]
    learned = [False] * len(tokens)
    for start, end, has_call in _answers_in(text, messages, tools, vocabulary):
        first = bisect_right(offsets, start, key=lambda offset: offset[1])
        after = bisect_left(offsets, end, key=lambda offset: offset[0])
        # A call's arguments are the template's to spell, so it runs on to the end of its turn.
        closers = vocabulary.turn_ends if has_call else vocabulary.special
        reach = len(tokens) if has_call else min(after + _CLOSING_TOKENS, len(tokens))
        stop = next((at + 1 for at in range(after, reach) if tokens[at] in closers), after)
        learned[first:stop] = [True] * (stop - first)
    return Example(tokens, learned)


def encode_pair(prompt: Sequence[Message], joint: str, answer: str, vocabulary: Vocabulary) -> Example:
    """For a model with no chat template: the two joined, with the answer and the end of text learned."""
    asked = _plain(prompt)
    asked += "" if asked[-1:].isspace() or answer[:1].isspace() else joint
    # Tokenised as one text, because a tokenizer may put a space before each text that it is given.
    encoding = vocabulary.tokenizer(
        asked + answer, add_special_tokens=False, return_offsets_mapping=True, verbose=False
    )
    end = [] if vocabulary.tokenizer.eos_token_id is None else [vocabulary.tokenizer.eos_token_id]
    tokens = vocabulary.opening + encoding["input_ids"] + end
    prompt_length = len(vocabulary.opening) + sum(stop <= len(asked) for _, stop in encoding["offset_mapping"])
    return Example(tokens, [at >= prompt_length for at in range(len(tokens))])


def encode_request(messages: Sequence[Message], vocabulary: Vocabulary, tools: Tools = ()) -> list[int]:
    """What the model reads before it answers: the template's generation prompt, or with no template the plain text."""
    if not vocabulary.tokenizer.chat_template:
        return vocabulary.opening + vocabulary.encode(_plain(messages))
    # The log of a text completion holds its prompt with the template applied already.
    header, last = vocabulary.header_text.strip(), messages[-1]["content"]
    if len(messages) == 1 and header and last.rstrip().endswith(header):
        tokens, opening = vocabulary.encode(last), vocabulary.opening
        return tokens if tokens[: len(opening)] == opening else opening + tokens
    return vocabulary.encode(_render(vocabulary.tokenizer, messages, tools, add_generation_prompt=True))


def encode_reply(reply: Reply, vocabulary: Vocabulary, tools: Tools = ()) -> list[int]:
    """The tokens that follow the reply's prompt. Where the template would drop a part of it, its plain text serves."""
    tokenizer, turns = vocabulary.tokenizer, reply.turns
    extras = [turn["reasoning_content"].strip() for turn in turns if "reasoning_content" in turn]
    extras += [call["function"]["name"] for turn in turns for call in turn.get("tool_calls", [])]
    if extras and tokenizer.chat_template:
        prompt = _render(tokenizer, reply.asked, tools, add_generation_prompt=True)
        whole = _render(tokenizer, [*reply.asked, *turns], tools)
        written = whole[len(prompt) :]
        if whole.startswith(prompt) and all(extra in written for extra in extras):
            return vocabulary.encode(written)
    return vocabulary.encode(reply.text)


def _plain(messages: Sequence[Message]) -> str:
    return "\n\n".join(message["content"] for message in messages)


def _render(tokenizer: Any, messages: Sequence[Message], tools: Tools, add_generation_prompt: bool = False) -> str:
    # Some templates, such as that of gpt-oss, know reasoning as `thinking`.
    turns = [
        {**message, "thinking": message["reasoning_content"]} if "reasoning_content" in message else message
        for message in messages
    ]
    try:
        text = tokenizer.apply_chat_template(
            turns, tools=list(tools) or None, tokenize=False, add_generation_prompt=add_generation_prompt
        )
    except (TemplateError, TypeError) as error:
        raise DittoError(f"The chat template refuses a conversation: {error}") from error
    return str(text)


def _answers_in(
    text: str, messages: Sequence[Message], tools: Tools, vocabulary: Vocabulary
) -> list[tuple[int, int, bool]]:
    """Where each of the assistant's turns begins and ends in `text`, and whether it ends in a tool call.

    One more rendering finds them all, with marks around what the assistant wrote.
    """
    marked = _render(vocabulary.tokenizer, [_marked(message, turn) for turn, message in enumerate(messages)], tools)
    if _MARK.sub("", marked) != text:
        return []
    places: dict[int, list[int]] = {}
    calling: set[int] = set()
    removed = 0
    for mark in _MARK.finditer(marked):
        turn = int(mark[1])
        if turn not in calling:  # a template may name the call again beside its result
            places.setdefault(turn, []).append(mark.start() - removed)
        if mark[2]:
            calling.add(turn)
        removed += len(mark[0])
    answers, header, previous_end = [], vocabulary.header_text, 0
    for turn, offsets in places.items():
        start = offsets[0]
        # The tags that open reasoning or a call are the model's to write, from the header on.
        is_tagged = turn in calling or len(offsets) > 2
        if is_tagged and header and (found := text.rfind(header, previous_end, start)) >= 0:
            empty = _EMPTY_REASONING.match(text, found + len(header))
            start = min(empty.end(), start) if empty else start
        if not header and text[start - 1 : start] == " ":  # as in Mistral's, where the model writes this space
            start -= 1
        previous_end = offsets[-1]
        answers.append((start, previous_end, turn in calling))
    return answers


def _marked(message: Message, turn: int) -> Message:
    """The marks stand inside white space and think tags, by which templates trim and split."""
    if message["role"] != "assistant":
        return message
    mark = f"\ufdd0{turn}\ufdd1"

    def enclosed(piece: str) -> str:
        core = piece.strip()
        return piece.replace(core, f"{mark}{core}{mark}", 1) if core and not _THINK_TAG.fullmatch(piece) else piece

    marked = dict(message)
    for name in message.keys() & {"reasoning_content", "content"}:
        marked[name] = "".join(map(enclosed, _THINK_TAG.split(message[name])))
    if calls := message.get("tool_calls"):
        function = {**calls[0]["function"], "name": f"\ufdd0{turn}call\ufdd1{calls[0]['function']['name']}"}
        marked["tool_calls"] = [{**calls[0], "function": function}, *calls[1:]]
    return marked
