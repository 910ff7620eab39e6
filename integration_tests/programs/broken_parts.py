"""Compiles with each named part of the keys broken, and lists the kinds that were stored."""

import json
import sys
from contextlib import nullcontext
from unittest import mock

import torch

from kcache_inductor import cpp
from kcache_inductor.host import traits
from kcache_inductor.keys import guards, switches
from kcache_remote import Cache

BREAKS = {
    "nothing": nullcontext(),
    "an empty part": mock.patch.object(traits, "cpu", return_value=""),
    "a part that raises": mock.patch.object(switches, "of_region", side_effect=AttributeError),
    "the guards": mock.patch.object(guards, "_float_conditions", side_effect=KeyError),
    "the command line": mock.patch.object(cpp, "_Library", lambda code: Forgetful(code)),
}


class Forgetful(cpp._Library):
    commands = property(lambda self: [], lambda self, value: None)


stored = {}
for number, name in enumerate(sys.argv[1:], 2):
    with BREAKS[name], mock.patch.object(Cache, "put", autospec=True, side_effect=Cache.put) as put:
        torch._dynamo.reset()
        assert torch.compile(lambda x, by: x * by)(torch.ones(4), number).sum() == 4 * number
    stored[name] = [call.args[1].kind.name for call in put.call_args_list]
print(json.dumps(stored))
