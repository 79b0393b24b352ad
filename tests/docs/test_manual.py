"""Tests of the manual's examples, flags and links.

Blocks fenced as `sh` or `python` run, in order, in one directory for each page, which starts
with the demo's files in demo/. A page that mentions BILLHOOK_URL gets a real server. Blocks that
cannot run here are fenced as `shell` or `py`: only their flags and syntax are checked.
"""

import ast
import contextlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import click
import pytest

from billhook.cli.main import COMMANDS, main
from tests.cli.cli_runner import run_cli
from tests.docs.pages import PAGES, ROOT, get_anchors, get_code_blocks, get_inline_code, get_links
from tests.server_fixture import run_server

INTERPRETERS = {"sh": ["bash", "-e", "-o", "pipefail", "-c"], "python": [sys.executable, "-c"]}


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if get_code_blocks(page, *INTERPRETERS)])
def test_the_examples_run(page, tmp_path):
    run_cli("demo", tmp_path / "demo")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "XDG_DATA_HOME": str(tmp_path / "data")}
    with contextlib.ExitStack() as stack:
        if "BILLHOOK_URL" in (ROOT / page).read_text("utf-8"):
            server = stack.enter_context(run_server(tmp_path / "home"))
            environment |= {"BILLHOOK_URL": server.url, "BILLHOOK_TOKEN": server.token}
        for language, code, line in get_code_blocks(page, *INTERPRETERS):
            result = subprocess.run(
                [*INTERPRETERS[language], code],
                cwd=tmp_path,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=600,
            )
            assert result.returncode == 0, f"{page}:{line}\n{result.stdout}\n{result.stderr}"


def get_flags(command):
    options = command.get_params(click.Context(command, help_option_names=["-h", "--help"]))
    return {flag for option in options for flag in (*option.opts, *option.secondary_opts)}


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_and_flags_exist(page):
    blocks = [code.replace("\\\n", " ") for _, code, _ in get_code_blocks(page, "sh", "shell")]
    for text in (*blocks, *get_inline_code(page)):
        for line in re.findall(r"(?m)^(?:\S*/|\w+=\S+ +)*billhook +([a-z-][^|&;#\n]*)", text):
            words, command = shlex.split(line), main
            while isinstance(command, click.Group) and words and words[0][0].islower():
                command = command.get_command(click.Context(command), words.pop(0))
                assert command, f"{page}: billhook {line}"
            flags = {word.partition("=")[0] for word in words if word.startswith("--")}
            assert flags <= get_flags(command), f"{page}: billhook {line}"


@pytest.mark.parametrize("page", PAGES)
def test_the_python_parses_and_the_links_resolve(page):
    for _, code, line in get_code_blocks(page, "py"):
        ast.parse(code, f"{page}:{line}")
    for link in map(urlsplit, get_links(page)):
        if not link.scheme:
            target = (ROOT / page).parent / link.path if link.path else ROOT / page
            assert target.exists(), f"{page}: {link.path}"
            assert not link.fragment or link.fragment in get_anchors(target), (
                f"{page}: {link.geturl()}"
            )


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_is_in_the_reference(name):
    assert any(code.startswith(f"billhook {name}") for code in get_inline_code("docs/cli.md"))
