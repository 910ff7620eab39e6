"""What the commands that care for a store have in common: their options, and their settings."""

import functools
import inspect
import os
import re
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, TypeVar

import typer

from .._base.errors import KcacheError, SettingError
from .._config.key_files import read_public_keys
from .._config.settings import Settings
from .._config.values import parse_age, parse_namespace
from .._config.variables import URL, default_store
from .._format.details import name_of
from .._format.key import Kind
from .._format.selection import Selection
from .._format.signing import SigningKey

T = TypeVar("T")
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would be done; change nothing.")]
ToNamespace = Annotated[
    str | None, typer.Option(metavar="NAME", help="Sign the entries for this namespace.")
]
_KEY = re.compile(r"[0-9a-f]{8,64}")


def _filter(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


def _select(
    keys: Annotated[
        list[str] | None, typer.Argument(help="Keys, or their first 8 or more characters.")
    ] = None,
    kind: Annotated[
        list[str] | None, _filter("NAME", "Of this kind, as `kcache ls` shows it.")
    ] = None,
    older_than: Annotated[str | None, _filter("AGE", "Written before then, such as 30d.")] = None,
    newer_than: Annotated[str | None, _filter("AGE", "Written since then, such as 12h.")] = None,
    signer: Annotated[
        list[str] | None, _filter("KEY", "Signed by this public key, or its fingerprint.")
    ] = None,
    host: Annotated[str | None, _filter("NAME", "Written by this host.")] = None,
    torch: Annotated[str | None, _filter("VERSION", "For this torch, such as 2.14.")] = None,
    gpu: Annotated[str | None, _filter("TEXT", "For this GPU, such as H100.")] = None,
    name: Annotated[
        str | None, _filter("TEXT", "Made for this model or function, such as LlamaForCausalLM.")
    ] = None,
) -> Selection:
    """Check the filter options, and turn them into a `Selection`."""
    for option, text in {"--host": host, "--torch": torch, "--gpu": gpu, "--name": name}.items():
        # An unset shell variable must not select all.
        if text is not None and not name_of(text).strip():
            raise KcacheError(f"{option} is empty. Give it a value, or leave it out.")
    now = time.time()
    since = None if newer_than is None else now - age("--newer-than", newer_than)
    until = None if older_than is None else now - age("--older-than", older_than)
    if since is not None and until is not None and since >= until:
        raise KcacheError(f"nothing is older than {older_than} and newer than {newer_than}.")
    return Selection(
        keys=tuple(map(_key, keys or ())),
        kinds=tuple(map(_kind, kind or ())),
        since=since,
        until=until,
        signers=tuple(each for text in signer or () for each in _fingerprints(text)),
        host=host or "",
        torch=torch or "",
        gpu=gpu or "",
        function=name_of(name or "").strip(),
    )


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the filter options, whose `Selection` it gets as its first parameter."""
    _, *own = inspect.signature(command).parameters.values()
    shared = dict(inspect.signature(_select).parameters)
    shared = {name: p for name, p in shared.items() if name not in {each.name for each in own}}

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        command(_select(**{name: arguments.pop(name) for name in shared}), **arguments)

    parameters = [*own, *shared.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def is_key(text: str) -> bool:
    """Whether the text is a key's digest, or its first 8 or more hex digits."""
    return _KEY.fullmatch(text.lower()) is not None


def parsed(option: str, parse: Callable[[str], T], text: str) -> T:
    """Parse an option's value. A `SettingError` gets the option's name in front."""
    try:
        return parse(text)
    except SettingError as error:
        raise SettingError(f"{option}: {error}") from None


def age(option: str, text: str) -> float:
    """Parse an option's age into seconds.

    The unit "m" is refused: six months that were taken for six minutes would empty a store.
    """
    if months := re.fullmatch(r"(\d+) *m", text.strip().lower()):
        raise KcacheError(
            f"{option}: {text!r} may be minutes or months. "
            f"Write {months[1]}min or {int(months[1]) * 30}d."
        )
    return parsed(option, parse_age, text)


def read_settings(*, new_store: bool = False) -> Settings:
    """Read the settings. Without KCACHE_URL, the store is the one `kcache run` keeps in KCACHE_DIR.

    That store must exist already, unless `new_store` is set.
    """
    defaults = default_store(os.environ)
    if not (defaults and (new_store or defaults[URL.name].exists())):
        return Settings.read(os.environ)
    usable = {name: str(p) for name, p in defaults.items() if name == URL.name or p.exists()}
    return Settings.read(os.environ | usable)


def signing_key(settings: Settings, purpose: str) -> SigningKey:
    """The settings' signing key. Without one, raises `KcacheError` that says `purpose` needs it."""
    if settings.signing_key is None:
        raise KcacheError(f"{purpose} signs entries. Set KCACHE_SIGNING_KEY.")
    return settings.signing_key


def in_namespace(settings: Settings, to_namespace: str | None) -> Settings:
    """The settings with the namespace of --to-namespace, if that is given."""
    if to_namespace is None:
        return settings
    return replace(settings, namespace=parsed("--to-namespace", parse_namespace, to_namespace))


def _key(text: str) -> str:
    """Check a key argument, and return it in lower case."""
    if not is_key(text):
        raise KcacheError(
            f"{text[:80]!r} is not a key. Give 8 to 64 hex digits, as `kcache ls` shows them."
        )
    return text.lower()


def _kind(text: str) -> str:
    """Check a --kind value, and return the kind's name."""
    try:
        return Kind(text).name
    except ValueError:
        raise KcacheError(f"--kind: {text!r} is not a kind. `kcache ls` shows them.") from None


def _fingerprints(text: str) -> list[str]:
    """The fingerprints that a --signer value gives: those of its public keys, or itself."""
    if not text.startswith("SHA256:"):
        return [key.fingerprint for key in parsed("--signer", read_public_keys, text)]
    if len(text) < len("SHA256:") + 6:
        raise KcacheError(f"--signer: {text} is too short. Give 6 or more characters after SHA256:")
    return [text]
