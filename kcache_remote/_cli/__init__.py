"""The command `kcache`. A subcommand is imported only to run it, so that help answers at once."""

import keyword
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.metadata import entry_points, version
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from .._base.errors import EntryError, KcacheError, StoreError
from .._base.redact import scrub

# The command `a-b` is the function `a_b` of the module `a_b` in this package.
COMMANDS = {
    "demo": "Compile on one fresh host, then load on another.",
    "keygen": "Make a signing key.",
    "dev-store": "Start MinIO and Redis on this machine, to try it out.",
    "doctor": "Check the settings, the stores and the hooks.",
    "run": "Run a program with the cache on, or gate a deploy on it.",
    "explain": "Say why a run, or the fleet, missed.",
    "stats": "Show what the cache did.",
    "runs": "List this host's recent runs.",
    "report": "Write the statistics as an HTML page.",
    "metrics": "Give the statistics to Prometheus.",
    "ls": "List the store's entries, and who wrote each.",
    "inspect": "Show entries in full, or a kernel's config, binary and IRs.",
    "verify": "Check every signature and blob.",
    "reindex": "Rebuild the index from the store.",
    "purge": "Withdraw entries from every tier of every host.",
    "gc": "Remove the entries that were used longest ago.",
    "resign": "Sign an old key's entries with a new one.",
    "export": "Write entries to a bundle.",
    "import": "Add a bundle's entries to the store.",
    "copy": "Copy entries to another store or namespace.",
}
_PLUGINS = entry_points(group="kcache.commands")


class _LazyGroup(TyperGroup):
    """Lists stand-ins for the commands, and swaps in the real one when it is chosen."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name, summary in COMMANDS.items():
            self.add_command(TyperCommand(name, short_help=summary))
        for name in sorted(_PLUGINS.names - COMMANDS.keys()):
            self.add_command(TyperCommand(name, short_help=f"Added by {_PLUGINS[name].module}."))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if (name := args[0]) in self.commands:
            single = typer.Typer(add_completion=False, rich_markup_mode=None)
            # What follows the program's name in `kcache run` is the program's.
            settings = {"allow_interspersed_args": name != "run"}
            single.command(name, context_settings=settings)(_load(name))
            self.add_command(typer.main.get_command(single))
        return super().resolve_command(ctx, args)


def _load(name: str) -> Callable[..., Any]:
    """Import a command's function, from this package or else from its entry point."""
    own = name.replace("-", "_") + "_" * keyword.iskeyword(name)
    command: Callable[..., Any] = (
        getattr(import_module(f"{__name__}.{own}"), own)
        if name in COMMANDS
        else _PLUGINS[name].load()
    )
    return command


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"kcache-remote {version('kcache-remote')}")
        raise typer.Exit


def _global_options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


app = typer.Typer(
    cls=_LazyGroup,
    callback=_global_options,
    help="A shared, signed compile cache for PyTorch. Settings come from the KCACHE_ variables.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def main() -> None:
    """Run the command line. An error ends it with a message, or in dev mode with a traceback."""
    try:
        app(prog_name="kcache")
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        sys.exit(f"kcache: {_message(error)}")


def _message(error: Exception) -> str:
    """Word an error for the user, with its remedy if it has one."""
    if isinstance(error, StoreError):
        return f"a store failed ({error}). {error.remedy}"
    if isinstance(error, EntryError):
        return f"an entry was refused ({error}). {error.remedy}"
    if isinstance(error, KcacheError | OSError):
        return str(error)
    cause = scrub(f"{type(error).__name__}: {error}")
    return f"unexpected {cause}. Set PYTHONDEVMODE=1 to see where."
