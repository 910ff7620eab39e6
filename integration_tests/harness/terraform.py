"""Terraform's tools, run without a network on a copy of the module."""

import json
import os
import shutil
import subprocess
from functools import cached_property
from pathlib import Path

from .servers import aws_environment, free_port, installed

MODULE = Path(__file__).parents[2] / "terraform"
_PACKAGES = (
    "terraform>=1.9",
    "opentofu>=1.9",
    "tflint",
    "terraform-provider-aws=6",
    "terraform-provider-random=3",
)


class Workspace:
    def __init__(self, folder, aws_port=None):
        """Whatever a tool would send to AWS goes to `aws_port`, which by default is closed."""
        self.folder = folder / "terraform"
        litter = shutil.ignore_patterns(".terraform*", "*.tfstate*", "*.tfvars")
        shutil.copytree(MODULE, self.folder, ignore=litter)
        self._prefix = installed("terraform", *_PACKAGES)
        aws = aws_environment(aws_port or free_port())
        self._environment = aws | {
            "PATH": f"{self._prefix / 'bin'}:{os.environ['PATH']}",
            "HOME": str(folder),
            "HTTP_PROXY": aws["AWS_ENDPOINT_URL"],
            "HTTPS_PROXY": aws["AWS_ENDPOINT_URL"],
            "CHECKPOINT_DISABLE": "1",
            "TF_CLI_ARGS": "-no-color",
            "TF_INPUT": "0",
            "GOGC": "400",  # most of a provider's time goes to collecting garbage
        }

    def run(self, *command, within=".", check=True):
        process = subprocess.run(
            command,
            cwd=self.folder / within,
            env=self._environment,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert not check or process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    def init(self, tool="terraform", within="."):
        self.run(tool, "init", f"-plugin-dir={self._prefix / 'plugins'}", within=within)

    @cached_property
    def outputs(self):
        described = json.loads(self.run("terraform", "output", "-json"))
        return {name: output["value"] for name, output in described.items()}
