import pytest

from ..harness.forks import running_nursery
from ..harness.kernel_libraries import SHORT_SEARCH, library_variables

WITHOUT_GPU = {
    "FLASHINFER_CUDA_ARCH_LIST": "9.0a",
    "GLOO_SOCKET_IFNAME": "lo",
    "HELION_AUTOTUNE_PRECOMPILE": "0",
    "HELION_AUTOTUNE_RANDOM_SEED": "1",
    "HELION_AUTOTUNER": "PatternSearch",  # the default needs scikit-learn
    "TRITON_INTERPRET": "1",
}


@pytest.fixture(scope="session")
def variables():
    return library_variables() | SHORT_SEARCH | WITHOUT_GPU


@pytest.fixture(scope="session")
def tuners(fleet, variables):
    """Starts hosts that have imported both libraries, with a stand-in for the GPU."""
    with running_nursery(fleet, ["gpu_stand_in"], **variables) as started:
        yield started
