import subprocess
import sys

import pytest


@pytest.fixture(scope="session", autouse=True)
def _gpu():
    probe = "import torch; raise SystemExit(not torch.cuda.is_available())"
    if subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode:
        pytest.skip("needs a GPU")
