"""The entry point that `import torch` calls, in compile workers too."""

import os


def autoload() -> None:
    """Turn the cache on if the environment asks for it. An exception here would break torch."""
    if not any(name.upper().startswith("KCACHE_") for name in os.environ):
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
