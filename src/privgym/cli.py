"""The `privgym` command."""

import sys

import typer

from privgym.commands.benchmark import benchmark, report
from privgym.commands.compare import compare
from privgym.commands.mine import ledger, mine
from privgym.commands.train import train
from privgym.core.errors import PrivgymError

app = typer.Typer(
    help="Train and audit agents that learn in private, and mine tables with differential privacy.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich help takes as long to import as Gymnasium does.
)
for _command in (train, compare, benchmark, report, mine, ledger):
    app.command()(_command)


def main() -> None:
    """Run the command. Bad input ends it with one message and status 2."""
    sys.path.append("")  # So that "module:function" finds a module in the working directory.
    try:
        app()
    except (PrivgymError, OSError) as error:
        print(f"privgym: {error}", file=sys.stderr)
        sys.exit(2)
