"""The command `kcache`."""

import sys
from importlib.metadata import entry_points

import typer

from .._errors import KcacheError
from .demo import demo
from .doctor import doctor
from .keygen import keygen
from .run import run
from .stats import stats

app = typer.Typer(
    help="A shared, signed compile cache for PyTorch. Settings come from the KCACHE_ variables.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo)
app.command()(keygen)
app.command()(doctor)
app.command(context_settings={"allow_interspersed_args": False})(run)
app.command()(stats)
for command in entry_points(group="kcache.commands"):
    app.command(command.name)(command.load())


def main() -> None:
    try:
        app()
    except (KcacheError, OSError) as error:
        sys.exit(f"kcache: {error}")
