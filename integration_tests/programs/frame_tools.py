"""Counts Dynamo's real traces, and lets a case change the process until that case ends."""

import os
from contextlib import ExitStack
from unittest import mock

from torch._dynamo import output_graph

undo = ExitStack()
at_exit = undo.callback


def traces():
    """Each attempt at a frame makes one `OutputGraph`, and each of those takes a number."""
    counter = output_graph._compile_id_counter
    return int(repr(counter)[len("count(") : -1])


def patch(owner, name, value):
    undo.enter_context(mock.patch.object(owner, name, value, create=True))


def put(mapping, key, value):
    if key in mapping:
        at_exit(mapping.__setitem__, key, mapping[key])
    else:
        at_exit(mapping.pop, key)
    mapping[key] = value


def setenv(name, value):
    put(os.environ, name, value)
