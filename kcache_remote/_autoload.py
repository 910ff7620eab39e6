"""The entry point that `import torch` calls, in compile workers too."""

import os

# With these alone there is nothing to do or to warn of, so nothing more is imported.
IDLE_WITHOUT_URL = {
    f"KCACHE_{name}"
    for name in (
        *("REDIS_URL", "SIGNING_KEY", "TRUSTED_KEYS", "MODE", "NAMESPACE", "DIR", "DIR_SIZE"),
        *("STRICT", "EXTRA_KEY", "NORMALIZE", "VERIFY", "READ_NAMESPACES", "WAIT"),
        *("ALLOW_UNTESTED", "DISABLE", "LABEL", "SUMMARY"),
    )
}


def autoload() -> None:
    """Turn the cache on if the environment asks for it. An exception here would break torch."""
    names = {name for name in os.environ if name.upper().startswith("KCACHE_")}
    if names <= IDLE_WITHOUT_URL:
        return
    try:
        from ._activation import activate_from_environment

        activate_from_environment()
    except Exception as error:
        import logging

        logging.getLogger("kcache").warning(
            "kcache: cannot start (%r), so this program runs uncached. Reinstall kcache-remote.",
            error,
        )
