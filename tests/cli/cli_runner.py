"""Run `billhook` in the test's own process."""

import json

from click.testing import CliRunner

from billhook.cli.main import main


def run_cli(*arguments, status=0):
    """Any exception fails the test. `status` may be a tuple of those allowed."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code in (status if isinstance(status, tuple) else [status]), result.output
    return result


def run_cli_json(*arguments, status=0):
    return json.loads(run_cli(*arguments, "--json", status=status).stdout)
