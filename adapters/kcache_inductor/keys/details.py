"""A graph's key spelt out, with each thing that a user can change under exactly one subject.

Subjects read as the start of a sentence. A value that could be a secret, or could hold a tensor's
values, is given as "#" and a digest. docs/explain.md says how the sections rank.
Records hold these subjects, so one that is reworded is no longer compared with older entries.
"""

import hashlib
import pickle
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCachePickler
from torch._inductor.codecache import FxGraphCachePickler
from torch.fx.node import map_arg

from .pickles import keying
from .survey import name_of, nodes_of

_PARTS = {
    "torch": ("build", "the torch build"),
    "python": ("build", "the Python version"),
    "gpu": ("host", "the GPU"),
    "triton": ("host", "Triton's build or variables"),
    "rank": ("host", "the rank"),
}
_DIGESTS = {
    "install": ("derived", "a library, template or header in torch's install"),
    "relations": ("derived", "the sharing of memory between inputs, or their alignment,"),
    "placement": ("derived", "the offset of an input in its storage"),
    "donated": ("rest", "the set of saved tensors that the backward pass may overwrite"),
    "annotations": ("rest", "an annotation on a node of the graph"),
}
_CODE_SUBJECTS = {
    "constants": "the values of a constant tensor in the graph",
    "checkpoint policies": "the code of a checkpoint's policy",
    "frozen weights": "a frozen scalar, or the tying of frozen weights,",
    "tensor subclasses": "the code or the fields of a tensor subclass",
    "triton kernels": "the code of a Triton kernel that the graph launches",
}
_STATE = {
    "grad_enabled": ("modes", ["grad mode"]),
    "deterministic_algorithms_settings": (
        "host",
        [
            "`torch.use_deterministic_algorithms`",
            "`warn_only` for deterministic algorithms",
            "`fill_uninitialized_memory`",
        ],
    ),
    "cuda_matmul_settings": (
        "host",
        [
            "the precision of float32 matmuls",
            "`allow_fp16_reduced_precision_reduction`",
            "`allow_bf16_reduced_precision_reduction`",
        ],
    ),
    "cache_key_tag": ("host", ["`torch.compiler.config.cache_key_tag`"]),
}
_SETTINGS = {
    "inductor_config": "the Inductor setting",
    "inductor_config_comms": "the Inductor comms setting",
    "autograd_config": "the functorch setting",
}
_FRIENDLY_NAMES = {
    "torch_version": "the source of PyTorch's Python files",
    "system_info": "the system (driver, device or Triton)",
    "aot_config": "the way that inputs reach the graph",
}
_PRIVATE_NAME = re.compile(r"tag|key|token|secret|passw|path|dir|url|user", re.IGNORECASE)
_WORDS = re.compile(r"[A-Za-z_,+ -]{0,24}|[a-z]{1,5}(16|32|64)")

Hasher = Callable[[Any], str]


def describe(
    parts: Mapping[str, str], spelt_out: Mapping[str, Mapping[str, str]], hashed: Any
) -> dict[str, dict[str, str]]:
    """Spell out a graph's key for `kcache explain`, as values by section and subject.

    `parts` are those of the completed key, and `spelt_out` has the named values behind some of
    them. `hashed` is what PyTorch pickled for its own key.
    """
    is_aot = hasattr(hashed, "aot_config")
    sections: dict[str, dict[str, str]] = {}
    with keying():
        pickler = (AOTAutogradCachePickler if is_aot else FxGraphCachePickler)(hashed.gm)
        for section, subject, value in (
            *_of_parts({name: part for name, part in parts.items() if name not in spelt_out}),
            *_of_named_parts(spelt_out),
            *_of_state(vars(hashed), lambda value: _hidden(pickler.get_hash(value))),
            *_of_inputs(hashed),
            *_of_graph(hashed.gm),
        ):
            # A process keeps these for each graph that it compiled, and most texts repeat.
            sections.setdefault(section, {})[sys.intern(subject)] = sys.intern(value)
    return sections


def _of_parts(parts: Mapping[str, str]) -> Iterator[tuple[str, str, str]]:
    """Yield (section, subject, value) for the plain parts of the completed key."""
    yield "host", "KCACHE_EXTRA_KEY", _hidden(parts.get("extra", ""))
    for name, value in parts.items():
        if name in _PARTS:
            yield *_PARTS[name], value
        elif name == "cpu":
            instructions, _, threads = value.replace("INVALID_VEC_ISA", "none").partition(
                " threads="
            )
            yield "host", "the CPU's instruction set", instructions
            if threads != "any":  # else a setting took its place
                yield "host", "the thread count", threads
        elif name == "numerics":
            dtype, _, autocast = value.replace("torch.", "").partition(" ")
            yield "modes", "the default dtype", dtype
            yield "modes", "autocast", autocast.replace("autocast-", "") or "off"
        elif name == "graph":
            yield "key", "something that only PyTorch's key holds", _hidden(value)
        elif name in _DIGESTS:
            yield *_DIGESTS[name], _hidden(value)
        elif name.startswith("code of "):
            yield "derived", _code_subject(name.removeprefix("code of ")), _hidden(value)
        elif name != "extra":
            yield "host", f"the key's part `{name}`", _hidden(value)


def _of_named_parts(spelt_out: Mapping[str, Mapping[str, str]]) -> Iterator[tuple[str, str, str]]:
    """Yield (section, subject, value) for each dynamic size, switch and change to PyTorch."""
    for subject, value in spelt_out["sizes"].items():
        yield "ranges" if "range" in subject else "guards", subject, value
    for name, value in spelt_out["switches"].items():
        yield "switches", f"the switch `{name}`", value[:60]
    for place, value in spelt_out["changes"].items():
        if "table of" in place:
            yield "tables", place, _hidden(value)
        elif " setting " in place:
            yield "passes", f"the code in {place}", _hidden(value)
        else:
            name = place if " " in place else f"`{place}`"
            yield "changes", f"the change to {name}", _hidden(value)


def _code_subject(name: str) -> str:
    """The subject for the key part "code of `name`"."""
    op = name.removesuffix(".default").replace(".", "::", 1)
    return _CODE_SUBJECTS.get(name, f"the code behind `{op}`")


def _of_state(state: dict[str, Any], hasher: Hasher) -> Iterator[tuple[str, str, str]]:
    """Yield (section, subject, value) for the settings and global state in PyTorch's key."""
    for name, value in state.items():
        if name in _SETTINGS:
            # These bytes were pickled by this process, a moment ago.
            settings = pickle.loads(value) if isinstance(value, bytes) else value
            for setting, chosen in sorted(settings.items()):
                yield "settings", f"{_SETTINGS[name]} `{setting}`", _shown(setting, chosen, hasher)
        elif name in _STATE:
            section, subjects = _STATE[name]
            for subject, each in zip(subjects, value if subjects[1:] else [value], strict=False):
                yield section, subject, _shown(name, each, hasher)
        elif "custom" in name:
            yield "host", f"the `uuid()` of `{name.lstrip('_')}`", hasher(value)
        elif name not in ("gm", "example_inputs"):
            subject = _FRIENDLY_NAMES.get(name, f"`{name}` in PyTorch's key")
            yield "rest", subject, _shown(name, value, hasher)


def _shown(name: str, value: Any, hasher: Hasher) -> str:
    """A value as it may be stored: numbers, short words and empty values plainly, else hashed.

    Free text could be a secret.
    """
    if value is None or isinstance(value, bool | int | float | torch.dtype):
        return repr(value)
    if isinstance(value, str | list | tuple | dict) and not value:
        return repr(value)
    is_word = isinstance(value, str) and _WORDS.fullmatch(value) and not _PRIVATE_NAME.search(name)
    return repr(value) if is_word else hasher(value)


def _of_inputs(hashed: Any) -> Iterator[tuple[str, str, str]]:
    """Yield (section, subject, value) for the graph's input tensors and symbolic sizes.

    It asks no question of a symbolic size, which would add a guard to the program.
    """
    inputs = hashed.example_inputs
    sources = getattr(getattr(hashed, "aot_config", None), "aot_autograd_arg_pos_to_source", None)
    names = [*map(_source_name, sources or ()), *[""] * len(inputs)]
    tensors = [pair for pair in zip(inputs, names, strict=False) if torch.is_tensor(pair[0])]
    yield "modes", "the number of input tensors", str(len(tensors))
    symbols: dict[str, str] = {}
    for place, (tensor, name) in enumerate(tensors):
        which = f"input {place} (`{name}`)" if name else f"input {place}"
        shape = re.sub(
            r"\b[su]\d+",
            lambda symbol: symbols.setdefault(symbol[0], f"s{len(symbols)}"),
            str(tuple(tensor.shape)),
        )
        yield "inputs", f"the shape of {which}", shape
        yield "inputs", f"the dtype of {which}", str(tensor.dtype).removeprefix("torch.")
        yield "inputs", f"the device of {which}", str(tensor.device)
        yield "inputs", f"the layout of {which}", _layout(tensor)
        yield "inputs", f"`requires_grad` of {which}", str(tensor.requires_grad)
    if sources:
        yield "rest", "the name of an input", _hidden(" ".join(names))
    strides = [(t.stride(), t.storage_offset()) for t, _ in tensors if t.layout == torch.strided]
    yield "rest", "the strides or offset of an input", _hidden(str(strides))
    # PyTorch's guards call the symbolic inputs t0, t1 and so on.
    hints = [each.node.hint for each in inputs if isinstance(each, torch.SymInt)]
    for place, hint in enumerate(hint for hint in hints if hint is not None):
        yield "sizes", f"t{place}", str(hint)


def _source_name(source: Any) -> str:
    """An input's source as a user would write it.

    `L['self']._modules['fc']._parameters['weight']` becomes `self.fc.weight`.
    """
    name = getattr(source, "name", "")
    text = re.sub(r"^[LG]\['(.*?)'\]", r"\1", name() if callable(name) else name)
    return re.sub(r"\._(?:modules|parameters|buffers)\['(.*?)'\]", r".\1", text)


def _layout(tensor: Any) -> str:
    """A tensor's layout in words: "row-major", its order of dimensions, or its sparse format."""
    if tensor.layout != torch.strided:
        return str(tensor.layout).removeprefix("torch.")
    strides = [(s.node.hint or 0) if isinstance(s, torch.SymInt) else s for s in tensor.stride()]
    order = sorted(range(len(strides)), key=lambda dimension: -strides[dimension])
    return "row-major" if order == sorted(order) else f"in dimension order {tuple(order)}"


def _of_graph(graph: Any) -> Iterator[tuple[str, str, str]]:
    """Yield (section, subject, value) for the count of each op, and a digest of their wiring."""
    places = {node: place for place, node in enumerate(nodes_of(graph))}
    calls, wiring = Counter[str](), []
    for node in places:
        if node.op.startswith("call_"):
            calls[
                name := node.target if isinstance(node.target, str) else name_of(node.target)
            ] += 1
            # A Triton launch's indices count what the process happened to compile before.
            keywords = {k: v for k, v in node.kwargs.items() if not k.endswith("_idx")}
            wiring.append((name, map_arg((node.args, keywords), lambda each: f"%{places[each]}")))
    for name, count in sorted(calls.items()):
        yield "operations", f"the number of `{name}` calls in the graph", str(count)
    text = re.sub(r" at 0x[0-9a-f]+", "", repr(wiring))
    yield "wiring", "a constant or the order of operations in the graph", _hidden(text)


def _hidden(text: str) -> str:
    """A short digest after "#", to stand for a text that must not be shown."""
    return "#" + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
