"""What the row builders need to know about a tokenizer."""

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any

from ditto.data.examples import Example

_MOST_TOKENS_PER_CHARACTER = 8
_MOST_ADDED_TO_HEADER = 24


class Vocabulary:
    def __init__(self, tokenizer: Any, end_ids: Iterable[int] = ()) -> None:
        self.tokenizer, self._end_ids = tokenizer, frozenset(end_ids)
        self._added = frozenset(tokenizer.added_tokens_decoder)
        flagged = (index for index, token in tokenizer.added_tokens_decoder.items() if token.special)
        # An unknown word is still part of its sentence, unless one token plays both parts as in GPT-2.
        unknown = {tokenizer.unk_token_id} - {tokenizer.eos_token_id}
        self.special = frozenset({*tokenizer.all_special_ids, *flagged} - unknown | self._end_ids)
        self.line_break = self.encode("\n") if "\n" in self.decode(self.encode("a\nb")) else []
        self.header_text = self._find_header_text()
        self.answer_header = self.encode(self.header_text)
        with_marks, bare = tokenizer("a")["input_ids"], self.encode("a")
        self.opening: list[int] = with_marks[: with_marks.index(bare[0])] if bare else []
        self._lead = bare[-1:]
        self.piece = lru_cache(maxsize=500_000)(self._piece)

    @cached_property
    def turn_ends(self) -> frozenset[int]:
        """The tokens that end a turn of the assistant: the model's own, and the template's after an answer."""
        chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "\ufdd0"}]
        after_answer = self.tokenizer.apply_chat_template(chat, tokenize=False).partition("\ufdd0")[2]
        closing = [token for token in self.encode(after_answer) if token in self.special][:1]
        return frozenset({*self._end_ids, *closing, self.tokenizer.eos_token_id} - {None})

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def decode(self, tokens: Sequence[int], *, keep_special: bool = False) -> str:
        return str(
            self.tokenizer.decode(
                list(tokens), skip_special_tokens=not keep_special, clean_up_tokenization_spaces=False
            )
        )

    def decode_after(self, prompt: list[int], tokens: list[int]) -> str:
        """The text of `tokens`. They are decoded with the prompt's last, which keeps a space before the first word."""
        return self.decode(prompt[-1:] + tokens).removeprefix(self.decode(prompt[-1:]))

    def as_typed(self, tokens: list[int]) -> str:
        """The text that the tokenizer turns into `tokens`: with the template's marks, without those that it adds."""
        has_opening = tokens[: len(self.opening)] == self.opening
        return self.decode(tokens[len(self.opening) * has_opening :], keep_special=True)

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        """Each token's text. A character made of several tokens is credited to the last of them."""
        pieces: list[str] = []
        pending: tuple[int, ...] = ()
        for token in tokens:
            pending += (token,)
            text = self.piece(pending)
            unfinished = (not text or text.endswith("\ufffd")) and len(pending) < _MOST_TOKENS_PER_CHARACTER
            pieces.append("" if unfinished else text)
            pending = pending if unfinished else ()
        return pieces

    def is_number(self, token: int) -> bool:
        return self.piece((token,)).strip().isdecimal()

    def spans(self, example: Example) -> list[range]:
        """The stretches in which repeats may be built: learned text, with no special token and outside any prompt."""
        tokens, header = example.tokens, self.answer_header
        usable = [learned and token not in self.special for token, learned in zip(tokens, example.learned, strict=True)]
        runs = [list(run) for ok, run in groupby(range(len(tokens)), key=usable.__getitem__) if ok]
        spans = [range(run[0], run[-1] + 1) for run in runs]
        # A chat may carry labels on every turn. The template's header tells the assistant's from the rest.
        answers = [at + len(header) for at in range(len(tokens)) if header and tokens[at : at + len(header)] == header]
        if answers and all(example.learned[: answers[0]]):
            return [range(start, span.stop) for span in spans for start in answers if start in span]
        return spans

    def prompt_length(self, example: Example, span: range) -> int:
        """How many leading tokens a row built from `span` must keep: the prompt of an answer, or the opening marks."""
        before = example.tokens[: span.start]
        follows_header = bool(self.answer_header) and before[-len(self.answer_header) :] == self.answer_header
        if follows_header or not all(example.learned[: span.start]):
            return span.start
        return next((at for at, token in enumerate(before) if token not in self.special), len(before))

    def generation_prompt(self, example: Example, span: range) -> list[int]:
        """What the model reads before it writes the answer that holds `span`.

        A rendered answer may open otherwise than a live one: with empty reasoning, with a channel's name, or without
        the tag that starts the reasoning. So the turn's opening gives way to the template's own header.
        """
        start, header = self.prompt_length(example, span), self.answer_header
        if header and header[0] in self._added and not all(example.learned[:start]):
            turn_start = max(at for at in range(start) if not example.learned[at]) + 1
            openings = [at for at in range(turn_start) if example.tokens[at] == header[0]]
            is_own = bool(openings) and turn_start - openings[-1] <= len(header) + _MOST_ADDED_TO_HEADER
            if is_own and example.tokens[turn_start - len(header) : turn_start] != header:
                return example.tokens[: openings[-1]] + header
            return example.tokens[:turn_start]
        return example.tokens[:start]

    def _piece(self, tokens: tuple[int, ...]) -> str:
        # Decoded after another token, because SentencePiece drops the space before a first word.
        lead = self.decode(self._lead, keep_special=True)
        return self.decode([*self._lead, *tokens], keep_special=True).removeprefix(lead)

    def _find_header_text(self) -> str:
        if not getattr(self.tokenizer, "chat_template", None):
            return ""
        asked, prompted = (
            self.tokenizer.apply_chat_template(
                [{"role": "user", "content": "a"}], tokenize=False, add_generation_prompt=on
            )
            for on in (False, True)
        )
        return str(prompted.removeprefix(asked)) if prompted.startswith(asked) else ""
