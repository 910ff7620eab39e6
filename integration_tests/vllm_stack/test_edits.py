"""The table of edits for frames, with each call of a case as the first call of a vLLM model."""

import pytest

from ..harness import frame_edits, vllm_pods
from ..harness.frame_edits import EDITS
from ..harness.frame_table import for_cpu, results, traced
from ..harness.shares import places

# The last case must hit, which shows that no edit has outlived its own.
*OTHERS, LAST = for_cpu(EDITS)
SHARE = OTHERS[places(18, start=3)]
# Frames refuse the first of these, and leave the second to a guard.
ALWAYS = "global_that_a_patch_of_dynamo_reads", "shape_of_an_input_s_base"
NAMES = (*dict.fromkeys((*SHARE, *ALWAYS)), LAST)
STOCK = {"VLLM_DISABLE_COMPILE_CACHE": 1, "VLLM_USE_AOT_COMPILE": 1}


def serve(host, names, *, is_edited):
    _, *arguments = frame_edits.write(names, host.home / "code", is_edited=is_edited)
    return host.run("vllm_edits.py", *arguments, **vllm_pods.environment())


@pytest.mark.slow
def test_no_edit_gives_a_wrong_result_and_most_unedited_models_load(fleet, empty_store):
    store = empty_store()
    cold = serve(fleet.writer(store, PYTHONHASHSEED="1"), NAMES, is_edited=False)
    same = serve(fleet.reader(store, PYTHONHASHSEED="2"), NAMES, is_edited=False)
    edited = serve(fleet.reader(store, PYTHONHASHSEED="3"), NAMES, is_edited=True)
    loaded = set(NAMES) - traced(same)
    print(f"{len(loaded)} of {len(NAMES)} were loaded")
    assert len(loaded) > len(NAMES) * 2 / 3
    assert {name for name in loaded if results(same)[name] != results(cold)[name]} == set()
    assert LAST not in traced(edited)
    # vLLM has no graph breaks, so some cases fail or differ from eager without a cache too.
    odd = {name: e["compiled"] for name, e in edited.report.items() if e["compiled"] != e["eager"]}
    assert odd == results(serve(fleet.host(STOCK), odd, is_edited=True))
    assert len(odd) < len(NAMES) / 3
    assert cold.warnings + same.warnings + edited.warnings == []
