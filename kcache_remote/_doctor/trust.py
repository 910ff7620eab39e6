"""Checks that the fleet will load what this writer signs."""

from collections.abc import Iterable

from .._config.settings import Settings
from .._format.record import claimed_signer
from .._kit.finding import Finding

_SUBJECT = "the fleet's trust"
_LIST_THEM = "Set KCACHE_TRUSTED_KEYS as it is on the hosts that only read."


def why_untrusted(settings: Settings) -> str:
    """Say so if KCACHE_TRUSTED_KEYS lists keys, and this writer's is not among them.

    Raises `SettingError` if the signing key cannot be fetched.
    """
    assert settings.signing_key is not None
    own, listed = settings.signing_key.public, settings.trusted_keys.listed
    if not listed or own in listed:
        return ""
    return (
        f"this host signs with {own.fingerprint}, which KCACHE_TRUSTED_KEYS does not list, so the "
        "fleet would refuse its entries. Use a listed key, or list this one on every host."
    )


def check_trust(settings: Settings, sampled: Iterable[bytes]) -> Finding:
    """Judge a writer's key by KCACHE_TRUSTED_KEYS, or else by who signed the `sampled` records."""
    assert settings.signing_key is not None
    if problem := why_untrusted(settings):
        return Finding.fail(_SUBJECT, problem)
    if settings.trusted_keys.listed:
        return Finding.ok(_SUBJECT, "KCACHE_TRUSTED_KEYS lists this host's key")
    others = {claimed_signer(data) for data in sampled} - {None, settings.signing_key.public}
    if names := sorted(each.fingerprint for each in others if each):
        doubt = f"the store has entries of {names[0]}, so the fleet may not trust this host's key."
        return Finding.fail(_SUBJECT, f"{doubt} {_LIST_THEM}")
    return Finding.note(_SUBJECT, f"not known. {_LIST_THEM}")
