"""Reads the tables for frames, and writes their cases as modules.

`frame_edits.txt` has edits, and `frame_programs.txt` the kinds of program that must be restored.
A case begins with `## name`, and `--- name` begins another file of it. Its function `f` is compiled
with its `OPTIONS`, and run by its `use`. By default `f` multiplies matrices and branches on `k()`.
An edited case calls `edit` first, and has the second text of each `<<first|second>>`. Most edits
are made as the program runs, so that no digest of a file can find them.

A name that ends in `!` is a case that the cache may refuse, and one in `=` an edit that must hit.
"""

import re
from pathlib import Path
from typing import NamedTuple

_HEAD = """\
import abc, builtins, collections, collections.abc, contextlib, contextvars, dataclasses, enum
import functools, importlib.metadata, importlib.util, logging, math, operator, os, re, sys, types
import typing
import torch
import torch.nn.functional as F
from torch import nn
from frame_tools import *
"""
# Dynamo hands on a value that is only returned, without reading it. A branch makes it read.
_DEFAULT = "def f(x): return x @ x, (n := k()), type(n) is int, 1 if n in (1, 0.5) else 0\n"


class Case(NamedTuple):
    text: str
    may_be_traced: bool
    must_hit: bool


def _read(file):
    text = Path(__file__).with_name(file).read_text()
    _, *parts = re.split(r"^## (\w+)([!=]?)\n", text, flags=re.M)
    rows = list(zip(parts[::3], parts[1::3], parts[2::3], strict=True))
    cases = {name: Case(text, mark == "!", mark == "=") for name, mark, text in rows}
    assert len(cases) == len(rows)
    return cases


EDITS, PROGRAMS = _read("frame_edits.txt"), _read("frame_programs.txt")
# An edit that outlived its case would make all later ones miss, and so hide their faults.
EDITS["nothing_that_earlier_edits_left"] = Case("def k(): return 1\n", False, must_hit=True)
CASES = EDITS | PROGRAMS


def write(names, folder, *, is_edited):
    """Returns the program that runs these cases, with its arguments."""
    folder.mkdir(exist_ok=True)
    for name in names:
        text = re.sub(r"<<(.*?)\|(.*?)>>", r"\2" if is_edited else r"\1", CASES[name].text)
        main, *others = re.split(r"^--- ([\w/]+)\n", text, flags=re.M)
        main += f"IS_AN_EDIT = {name in EDITS}\n"
        (folder / f"case_{name}.py").write_text(_HEAD + _DEFAULT + main)
        for other, code in zip(others[::2], others[1::2], strict=True):
            (folder / other).parent.mkdir(exist_ok=True)
            (folder / f"{other}.py").write_text(_HEAD + code)
    return "edited_frames.py", folder, int(is_edited), *names
