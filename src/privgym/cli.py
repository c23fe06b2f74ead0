"""The `privgym` command."""

import atexit
import codecs
import gc
import io
import sys

import typer

from privgym.commands.benchmark import benchmark, report
from privgym.commands.compare import compare
from privgym.commands.mine import ledger, mine
from privgym.commands.options import with_groups_spread
from privgym.commands.search import search
from privgym.commands.sweep import sweep
from privgym.commands.train import train
from privgym.core.errors import PrivgymError

app = typer.Typer(
    help="Train and audit agents that learn in private, and mine tables with differential privacy.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich help takes as long to import as Gymnasium does.
)
for _command in (train, compare, sweep, search, benchmark, report, mine, ledger):
    app.command()(with_groups_spread(_command))


_IN_ASCII = {
    "ε": "eps",
    "δ": "delta",
    "≤": "<=",
    "≥": ">=",
    "−": "-",
    "·": "*",
    "×": "x",
    "±": "+/-",
    "–": "-",
    "→": "->",
}


def _spell_in_ascii(error: UnicodeError) -> tuple[str, int]:
    """A codec's error handler, for characters that the output's encoding lacks, as cp1252 lacks Greek."""
    assert isinstance(error, UnicodeEncodeError)
    lacking = error.object[error.start : error.end]
    return "".join(_IN_ASCII.get(each) or ascii(each)[1:-1] for each in lacking), error.end


def main() -> None:
    """Run the command. Bad input ends it with one message and status 2."""
    sys.path.append("")  # So that "module:function" finds a module in the working directory.
    # Importing torch makes many lasting objects, among which collecting is slow, then and at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    codecs.register_error("privgym", _spell_in_ascii)
    for output in (sys.stdout, sys.stderr):
        if isinstance(output, io.TextIOWrapper):
            output.reconfigure(errors="privgym")
    try:
        app()
    except (PrivgymError, OSError) as error:
        print(f"privgym: {error}", file=sys.stderr)
        sys.exit(2)
