"""The store that a run asked, kept with its events.

So `kcache explain` compares with that store, whatever is set in the shell that it is called from.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from .._base.errors import SettingError
from .._base.redact import redact
from .._config.settings import DIR, URL, Settings
from .journal import Journal

_FILE = "stores.txt"


def remember(settings: Settings, journal: Journal) -> None:
    """Public values only."""
    with suppress(SettingError):  # the host's own key is in a secret that cannot be read
        variables = {
            "KCACHE_URL": redact(settings.url),
            "KCACHE_NAMESPACE": settings.namespace,
            "KCACHE_READ_NAMESPACES": ",".join(settings.read_namespaces),
            "KCACHE_TRUSTED_KEYS": ",".join(key.openssh for key in settings.trusted_keys),
        }
        journal.append(_FILE, json.dumps(variables) + "\n")


def recall(run: Path, environment: Mapping[str, str]) -> Settings:
    """Those of a reader. A password in the store's URL comes from `environment`."""
    try:
        variables = json.loads((run / _FILE).read_text().partition("\n")[0])
    except (OSError, ValueError):
        return Settings.read(environment)
    with suppress(SettingError):
        if redact(url := URL.read(environment) or "") == variables[URL.name]:
            variables[URL.name] = url
    return Settings.read({**variables, DIR.name: str(run.parents[1])})
