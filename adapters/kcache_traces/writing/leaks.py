"""Refuses a trace whose entry would hold what belongs to this process: a secret, or an address."""

import os
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

import torch

from kcache_remote import UncertainError

from ..read_set import Frame, Reads
from ..reads.looks import word
from ..reads.objects import is_scope
from .read_set import spelt_in, texts_in
from .recording import Recording

# A shorter value, such as "1" or "cuda", is no secret, and would be found everywhere.
_SHORTEST_SECRET = 6
_LONGEST_NAME = 100
_DTYPES = (str(each) for each in vars(torch).values() if type(each) is torch.dtype)
_COMMON = ("cpu", "cuda", *_DTYPES)
_SPECIAL_NAME = re.compile(r"__[a-z_]+__")
_SEPARATOR = re.compile(r"(?<!\d)\d{1,3}(?!\d)|\.")
_LIKELY_ADDRESSES = range(1 << 32, 1 << 57)


class _Vocabulary(NamedTuple):
    """The texts that are no secret: those that are `written` in code, and the names in `paths`."""

    written: set[str]
    paths: str

    def lacks(self, text: str) -> bool:
        """Whether a text is data, and not made of these, as f"layers.{n}.{name}_scale" is."""
        if self._has(text) or _SPECIAL_NAME.fullmatch(text):
            return False
        parts = [part for part in _SEPARATOR.split(text) if part]
        has_few_digits = sum(map(str.isdigit, text)) < _SHORTEST_SECRET
        return not (parts and has_few_digits and all(map(self._joins, parts)))

    def _has(self, text: str) -> bool:
        is_name = repr(text) in self.paths or (text.isidentifier() and f".{text}" in self.paths)
        return text in self.written or is_name

    def _joins(self, text: str) -> bool:
        """Whether a text is one of these, or two of them, of which one is written."""
        cuts = ((text[:n], text[n:]) for n in range(1, min(len(text), _LONGEST_NAME)))
        pairs = (pair for pair in cuts if not self.written.isdisjoint(pair))
        return self._has(text) or any(all(map(self._has, pair)) for pair in pairs)


def check_for_secrets(
    frame: Frame, recording: Recording, reads: Reads, bytecode: CodeType | None, pickled: bytes
) -> None:
    """Raise `UncertainError` if the entry holds a text that came from the program's data.

    Names of attributes and keys of dicts are in it, since they are what a path is made of.
    """
    for name, value in os.environ.items():
        is_read = word(name) in reads.words and len(value) >= _SHORTEST_SECRET
        if is_read and value in recording.texts and os.fsencode(value) in pickled:
            raise UncertainError(f"its entry would hold the value of {name}")
    variables = [code.co_varnames for code in recording.traced_codes(frame.code)]
    classes = (each.__name__ for each in recording.classes.values())
    written = spelt_in(frame, recording).union(_COMMON, classes, *variables)
    written |= {part for each in written if len(each) < _LONGEST_NAME for part in each.split(".")}
    found = [(step, sight) for step, sight in zip(reads.steps, reads.sights, strict=True) if sight]
    paths = " ".join({step.template for step, sight in found if sight.look != "absent"})
    is_data = _Vocabulary(written, paths).lacks
    if any(map(is_data, recording.texts.intersection(texts_in(bytecode)))):
        raise UncertainError("its bytecode holds a text that the program has read or computed")
    given = texts_in([(each.arguments, each.keywords) for each in recording.folded])
    if any(len(text) >= _SHORTEST_SECRET and is_data(text) for text in given):
        raise UncertainError("it gives a constant function a text that is not in its code")
    # A guard on a key or an attribute that is absent has to spell it out.
    asked = set(texts_in([each[1:] for step in reads.steps for each in step.questions]))
    absent = (step.template for step, sight in found if sight.look == "absent")
    asked |= {name for each in absent for name in re.findall(r"(?<=['.])[^'{}]+", each)}
    # Dynamo asks for attributes of its own too, and those are not among the trace's texts.
    seen = "\0".join(each + repr(each) for each in recording.texts - written)
    if any(len(each) >= _SHORTEST_SECRET and each in seen and is_data(each) for each in asked):
        raise UncertainError("it looks up a text that the program has read or computed")


def check_for_addresses(
    frame: Frame, recording: Recording, reads: Reads, bytecode: CodeType | None, values: list[Any]
) -> None:
    """Raise `UncertainError` if the trace has called `hash`, or kept a result of `id`.

    An id that only serves as the key of a dict which the trace makes and drops does no harm.
    """
    ids = set(map(id, (*values, *recording.sourceless)))
    if id(hash) in ids and not _hashes_only_keys(frame, recording, reads, values):
        raise UncertainError("it calls `hash`, which may give another number on each host")
    if id(id) in ids:
        for number in _numbers(recording, reads, bytecode):
            if number in ids or number in _LIKELY_ADDRESSES:
                raise UncertainError("it keeps a result of `id`")


def _hashes_only_keys(frame: Frame, recording: Recording, reads: Reads, values: list[Any]) -> bool:
    """Whether `hash` is called only by `__hash__` methods, such as an enum's, to look up a key."""
    codes = recording.traced_codes(frame.code)
    callers = {code.co_name for code in codes if {"hash", "__hash__"} & {*code.co_names}}
    paths = {
        step.template for step, value in zip(reads.steps, values, strict=True) if value is hash
    }
    return callers == {"__hash__"} and paths <= {"{0}['hash']"}


def _numbers(recording: Recording, reads: Reads, bytecode: CodeType | None) -> Iterator[int]:
    """Yield the long integers in a frame's paths, questions, bytecode and graph."""
    # The name of a global that Dynamo has installed may hold an id, but each reader renames it.
    text = repr([step[1:3] for step in reads.steps]) + _constants_of(bytecode)
    yield from map(int, re.findall(r"(?<![\w.])\d{6,}\b", text))
    yield from recording.numbers


def _constants_of(code: CodeType | None) -> str:
    constants = [each for each in code.co_consts if not is_scope(each)] if code else ()
    return " ".join(_constants_of(e) if type(e) is CodeType else repr(e) for e in constants)
