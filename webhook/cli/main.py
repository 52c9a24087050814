"""The `closeknit` command. Each subcommand's module is imported only when it is needed."""

import re
import sys
from collections.abc import Sequence
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from webhook import __version__
from webhook.cli.output import printable
from webhook.model.refusal import Refusal, quoted

_COMMANDS = (
    "plan",
    "explain",
    "jobs",
    "queue",
    "serving",
    "topology",
    "delays",
    "map",
    "doctor",
    "completion",
    "webhook",
    "extender",
    "agent",
    "scheduler-config",
    "cleanup",
)
_SERVERS = ("webhook", "extender", "agent", "scheduler-config")
_FLAGS_WITH_VALUES = ("-n", "--namespace", "--context", "--kubeconfig", "-o", "--output")


class BadInput(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"webhook.cli.{cmd_name.replace('-', '_')}").command
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> tuple[Any, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            # `get jobs` and `describe job` are kubectl's words for it.
            guesses = (guess for word in args[1::-1] for guess in get_close_matches(word.lower(), _COMMANDS, 1, 0.75))
            hint = "--version" if args[0] == "version" else next(guesses, None)
            ctx.fail(f"there is no command {quoted(args[0])}" + (f": did you mean {hint}?" if hint else ""))
        return super().resolve_command(ctx, args)

    def main(self, args: Sequence[str] | None = None, prog_name: str | None = None, *more: Any, **named: Any) -> Any:
        is_plugin = Path(sys.argv[0]).stem == "kubectl-closeknit"
        return super().main(args, prog_name or ("kubectl closeknit" if is_plugin else "closeknit"), *more, **named)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, _as_click_reads_them(args))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        everyday = [name for name in _COMMANDS if name not in _SERVERS]
        for title, names in (("Commands", everyday), ("Servers, which the chart runs", _SERVERS)):
            with formatter.section(title):
                found = ((name, self.get_command(ctx, name)) for name in names)
                formatter.write_dl([(name, command.get_short_help_str(120)) for name, command in found if command])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Refusal as refusal:
            raise BadInput(printable(str(refusal))) from refusal


def _as_click_reads_them(args: list[str]) -> list[str]:
    """kubectl also takes -o=json, and flags before the command."""
    words = [part for word in args for part in (word.split("=", 1) if re.match("-[A-Za-z]=", word) else [word])]
    for position, word in enumerate(words):
        if word in ("-h", "--help", "--version"):
            break
        if not word.startswith("-") and (position == 0 or words[position - 1] not in _FLAGS_WITH_VALUES):
            return [word, *words[:position], *words[position + 1 :]]
    return words


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="closeknit")
def main() -> None:
    """Make ordinary Kubernetes workloads find each other and land close together.

    \b
    Examples:
      closeknit doctor
      closeknit jobs -A
      closeknit map -o map.html
    """
