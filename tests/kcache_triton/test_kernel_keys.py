"""Seeded properties of the normalized key, as Triton's own `compile` would ask for it."""

import importlib.util
import itertools
from types import SimpleNamespace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from kcache_remote import Key
from kcache_triton.kernel_keys import _request

pytestmark = pytest.mark.triton

TEMPLATE = """{padding}import triton
import triton.language as tl

SHIFT = tl.constexpr({shift})
SHADOWED = tl.constexpr({shadowed})

@triton.jit
def helper(x):
    return x {helper_operator} SHIFT

@triton.jit
def {name}(pointer, seed, BLOCK: tl.constexpr):
    {comment}
    if BLOCK < 0:
        SHADOWED = 0
    index = tl.arange(0, BLOCK) + SHADOWED
    value = helper(tl.load(pointer + index)) {operator} {constant}
    tl.store(pointer + index, value.to(tl.{cast}) + seed)
"""
operators = st.sampled_from("+-*/")
MEANING = {
    "shift": st.integers(0, 9),
    "shadowed": st.integers(0, 9),
    "helper_operator": operators,
    "operator": operators,
    "constant": st.sampled_from(["1", "1.0", "2", "0.0", "-0.0", "True", "1e-9"]),
    "cast": st.sampled_from(["float32", "float16", "int32"]),
    "pointer": st.sampled_from(["*fp32", "*fp16", "*bf16", "*i32"]),
    "seed": st.sampled_from(["i32", "i64", "equal to 1"]),
    "block": st.sampled_from([16, 32, 64]),
    "aligned": st.sampled_from([(), (0,), (1,), (0, 1)]),
    "num_warps": st.sampled_from([1, 2, 4]),
    "arch": st.sampled_from([80, 86, 90]),
}
meanings = st.fixed_dictionaries(MEANING)
looks = st.fixed_dictionaries(
    {
        "name": st.from_regex(r"triton_[a-z_]{1,20}_[0-9]{1,3}", fullmatch=True),
        "padding": st.sampled_from(["", "\n\n", "# a comment\n"]),
        "comment": st.sampled_from(["", "# why", '"""A docstring."""']),
    }
)


@pytest.fixture(scope="module")
def key_of(tmp_path_factory):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource
    from triton.compiler.compiler import make_backend

    folder, numbers = tmp_path_factory.mktemp("kernels"), itertools.count()

    class Call(dict):
        cache = SimpleNamespace(key=Key.of, settings=SimpleNamespace(normalize=True))

    def key_of(meaning, look):
        path = folder / f"module_{next(numbers)}.py"
        path.write_text(TEMPLATE.format(**meaning, **look))
        spec = importlib.util.spec_from_file_location(path.stem, path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        types = {"pointer": meaning["pointer"], "seed": meaning["seed"], "BLOCK": "constexpr"}
        constants = {"BLOCK": meaning["block"]}
        if meaning["seed"] == "equal to 1":
            types["seed"], constants["seed"] = "constexpr", 1
        hints = {(index,): [["tt.divisibility", 16]] for index in meaning["aligned"]}
        source = ASTSource(getattr(module, look["name"]), types, constants, hints)
        backend = make_backend(GPUTarget("cuda", meaning["arch"], 32))
        options = backend.parse_options({"num_warps": meaning["num_warps"]})
        call = Call(src=source, backend=backend, backend_options=options, env_vars={})
        return _request(call, source.hash()).key

    return key_of


@settings(max_examples=40)
@given(meanings, looks, looks)
def test_name_file_line_and_comments_do_not_count(key_of, meaning, look, other_look):
    assert key_of(meaning, look) == key_of(meaning, other_look)


@pytest.mark.parametrize("part", MEANING)
@settings(max_examples=15)
@given(meaning=meanings, look=looks, data=st.data())
def test_any_other_change_does(key_of, part, meaning, look, data):
    changed = meaning | {part: data.draw(MEANING[part])}
    assume(changed != meaning)
    assert key_of(meaning, look) != key_of(changed, look)


@settings(max_examples=5)
@given(meanings, looks, looks)
def test_the_name_counts_where_a_cubin_cannot_be_renamed(key_of, meaning, look, other_look):
    assume(look["name"] != other_look["name"])
    assert key_of(meaning | {"arch": 100}, look) != key_of(meaning | {"arch": 100}, other_look)
