"""The `billhook` command. Each subcommand is the `command` of the module with its name."""

import importlib
from difflib import get_close_matches

import click

from billhook.errors import UserError

# The summaries are defined here so that `billhook --help` imports none of the commands.
COMMANDS = {
    "serve": "Start the workbench and open it in a browser.",
    "demo": "Write the demo's model and samples into a directory.",
    "export": "Export a Hugging Face checkpoint to ONNX.",
    "inspect": "Show a model's inputs, layers, MACs and sparsity.",
    "profile": "Measure each layer's speed or loss at each sparsity.",
    "plan": "Make a plan and a recipe from saved profiles.",
    "optimize": "Make a faster model for a goal, and measure it.",
    "compile": "Compile a model for stock ONNX Runtime, or for C.",
    "recipe": "Work with training recipes.",
    "benchmark": "Time models on Billhook, ONNX Runtime and OpenVINO.",
    "check": "Find what is wrong or slow in a model.",
    "compare": "Compare two models or two engines, layer by layer.",
    "sanitize": "Simplify a model without changing its outputs.",
    "extract": "Extract a subgraph from a model.",
    "reduce": "Shrink a failing model to a minimal subgraph.",
    "host": "Serve a model over the Open Inference Protocol.",
}


class LazyCommands(click.Group):
    """Imports a subcommand on first use, and prints expected errors without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if matches := get_close_matches(cmd_name, COMMANDS, n=1):
                ctx.fail(f"No such command '{cmd_name}'. Did you mean '{matches[0]}'?")
            return None
        command: click.Command = importlib.import_module(f"billhook.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException(f"Out of memory. {error}") from error
        except OSError as error:
            if error.filename is None:
                raise
            raise click.ClickException(f"{error.filename}: {error.strerror}.") from error


@click.group(cls=LazyCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="billhook")
def main() -> None:
    """Billhook makes ONNX models fast on CPUs."""
