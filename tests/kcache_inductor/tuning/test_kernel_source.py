"""The normalized source of a generated kernel, which keys its best config."""

import pytest

from kcache_inductor.tuning.kernel_source import normalized

SOURCE = """
import triton

@triton_heuristics.pointwise(
    size_hints={'x': 1024},
    filename=__file__,
    triton_meta={'signature': {'in_ptr0': '*fp32', 'seed': 'i32'}, 'constants': {},
                 'device': DeviceProperties(type='cuda', index=0, multi_processor_count=132),
                 'configs': [{(0,): [['tt.divisibility', 16]]}]},
    inductor_meta={'autotune_hints': {Hint.A, Hint.B}, 'kernel_name': 'triton_poi_fused_add_7',
                   'autotune_remote_cache': None, 'max_autotune': False},
)
@triton.jit
def triton_poi_fused_add_7(in_ptr0, seed, XBLOCK: tl.constexpr):
    tl.store(in_ptr0, tl.load(in_ptr0) + 7, 'index=0')
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("fused_add_7", "fused_relu_131"),
        ("index=0,", "index=5,"),
        ("cache': None", "cache': True"),
        ("Hint.A, Hint.B", "Hint.B, Hint.A"),
        ("import triton", "# kernel path: /elsewhere\n\n\nimport triton"),
    ],
)
def test_what_cannot_change_the_winner_is_ignored(old, new):
    assert old in SOURCE
    assert normalized(SOURCE.replace(old, new)) == normalized(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("+ 7", "+ 8"),
        ("'index=0'", "'index=1'"),
        ("1024", "2048"),
        ("*fp32", "*fp16"),
        ("'constants': {}", "'constants': {'seed': 1}"),
        ("16]]", "8]]"),
        ("132", "114"),
        ("'max_autotune': False", "'max_autotune': True"),
        ("pointwise", "reduction"),
    ],
)
def test_everything_else_counts(old, new):
    assert normalized(SOURCE.replace(old, new)) != normalized(SOURCE)


@pytest.mark.parametrize(
    "source", [SOURCE * 2, SOURCE.replace("triton_heuristics", "other"), "def ("]
)
def test_source_of_another_shape_keeps_its_exact_text(source):
    assert normalized(source) == source
