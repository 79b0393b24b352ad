"""Build the web UI into the wheel, also when pip installs from a git URL."""

import shutil
import subprocess
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class WebUiBuildHook(BuildHookInterface):
    """Runs the npm build before the wheel's files are collected."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # In a checkout, `make` builds the web UI.
            return
        npm = shutil.which("npm")
        if npm is None:
            raise RuntimeError("Building Billhook's web UI needs Node.js 26 and npm on the PATH.")
        subprocess.run([npm, "ci", "--ignore-scripts"], cwd=self.root, check=True)
        subprocess.run([npm, "run", "build"], cwd=self.root, check=True)
