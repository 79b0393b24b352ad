"""The fine-tuning example, against a server of its own. It takes the example's options.

python -m benchmarks.fine_tuning [--reuse]
"""

import sys
import tempfile

from benchmarks.models import WORK_DIRECTORY
from examples.fine_tune_demo import main
from tests.server_fixture import run_server

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as data_directory, run_server(data_directory) as server:
        options = [
            f"--out={WORK_DIRECTORY / 'fine_tuning'}",
            f"--url={server.url}",
            f"--token={server.token}",
        ]
        main([*options, *sys.argv[1:]])
