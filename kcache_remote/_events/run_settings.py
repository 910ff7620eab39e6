"""The store that a run asked, kept with its events.

So `kcache explain` compares with that store, whatever is set in the shell that it is called from.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from .._base.errors import SettingError
from .._base.redact import redact
from .._config.settings import Settings
from .._config.variables import DIR, URL
from .journal import Journal

_FILE = "stores.txt"


def remember(settings: Settings, journal: Journal) -> None:
    """Write the store's URL, namespaces and trusted keys beside a run's events, with no secret."""
    with suppress(SettingError):  # the host's own key is in a secret that cannot be read
        variables = {
            "KCACHE_URL": redact(settings.url),
            "KCACHE_NAMESPACE": settings.namespace,
            "KCACHE_READ_NAMESPACES": ",".join(settings.read_namespaces),
            "KCACHE_TRUSTED_KEYS": ",".join(key.openssh for key in settings.trusted_keys),
        }
        journal.append(_FILE, json.dumps(variables) + "\n")


def recall(run: Path, environment: Mapping[str, str]) -> Settings:
    """The settings with which to read the store that a run asked.

    A password in its URL comes from `environment`, and so does all if the run recorded none.
    """
    try:
        variables = json.loads((run / _FILE).read_text().partition("\n")[0])
    except (OSError, ValueError):
        return Settings.read(environment)
    with suppress(SettingError):
        if redact(url := URL.read(environment)) == variables[URL.name]:
            variables[URL.name] = url
    return Settings.read({**variables, DIR.name: str(run.parents[1])})
