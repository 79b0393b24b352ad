import subprocess
import sys

import pytest

from billhook.cli.main import COMMANDS
from tests.cli.cli_runner import run_cli
from tests.models.invalid_files import INVALID_FILES, write_invalid_file


def test_help_imports_no_large_library():
    script = (
        "import sys; from billhook.cli.main import main;"
        "main(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    printed_names = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert printed_names >= set(COMMANDS)
    assert not printed_names & {"numpy", "flask", "rich", "marshmallow"}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(name):
    assert "Usage:" in run_cli(name, "--help").output


def test_a_misspelt_command_gets_a_suggestion():
    assert "optimize" in run_cli("optimise", status=2).output


@pytest.mark.parametrize("command", ["inspect", "benchmark", "check", "compare", "host"])
@pytest.mark.parametrize(("name", "cause"), INVALID_FILES.items())
def test_a_bad_file_gives_status_1_and_its_cause(command, name, cause, tmp_path, monkeypatch):
    monkeypatch.setenv("BILLHOOK_INFERENCE_TOKEN", "secret")
    # `inspect` describes a model without its external data, and names the missing file.
    status = 0 if (command, name) == ("inspect", "external_missing") else 1
    home_options = ["--home", tmp_path] if command == "host" else []
    path = write_invalid_file(name, tmp_path)
    output = run_cli(command, path, *home_options, status=status).output
    assert all(word in output for word in cause.split())
