"""The `closeknit` command. Each subcommand's module is imported only when it is needed."""

from importlib import import_module
from typing import Any

import click

from webhook import __version__
from webhook.model.refusal import Refusal

_COMMANDS = ("webhook", "extender", "agent", "scheduler-config", "cleanup")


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

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Refusal as refusal:
            raise BadInput(str(refusal)) from refusal


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="closeknit")
def main() -> None:
    """Make ordinary Kubernetes workloads find each other and land close together."""
