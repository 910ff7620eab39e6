"""The compile layer of vLLM's official wheel, in both of its layouts."""

import pytest

from ..harness import vllm_pods
from ..harness.vllm_pods import work, write_model


@pytest.mark.parametrize("cuda_graphs", ["NONE", "PIECEWISE"])
@pytest.mark.parametrize("in_one_file", [0, 1])
def test_a_fresh_pod_traces_builds_and_times_nothing(fleet, empty_store, in_one_file, cuda_graphs):
    store = empty_store() | vllm_pods.environment() | {"VLLM_USE_MEGA_AOT_ARTIFACT": in_one_file}
    store["BEFORE"] = f"options['cudagraph_mode'] = CUDAGraphMode.{cuda_graphs}"
    hosts = fleet.writer(store), fleet.reader(store), fleet.reader(store)
    edits = (), (), ("2.0, 1.0", "3.0, 1.0")
    cold, fresh, edited = (h.run(*write_model(h, *e)) for h, e in zip(hosts, edits, strict=True))
    print(cold.summary, fresh.summary, hosts[1].kcache("explain").stdout, sep="\n")
    assert (cold.builds["ptxas"] > 0, cold.stats.bypasses, cold.warnings) == (True, {}, [])
    assert (work(fresh), fresh.report["timings"], fresh.warnings) == ((0, 0, 0, 0), 0, [])
    assert fresh.report["bits"] == cold.report["bits"] != edited.report["bits"]
