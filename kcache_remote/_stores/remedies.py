"""What to do about a fault, in words that suit the sort of store that had it."""

from .._base.errors import Fault, StoreError
from .store import Store

_WRITABLE = "Set KCACHE_DIR to a folder that this user can write, to keep what is fetched."
_REMEDIES = {
    ("local", Fault.FORBIDDEN): _WRITABLE,
    ("local", Fault.READ_ONLY): _WRITABLE,
    ("local", Fault.NOT_FOUND): _WRITABLE,
    ("local", Fault.FULL): "Free some space on its disk, or lower KCACHE_DIR_SIZE.",
    ("local", Fault.FAILED): "Check its disk, or set KCACHE_DIR to another folder.",
    ("folder", Fault.FAILED): "Check its disk and its mount.",
    ("s3", Fault.FORBIDDEN): (
        "Grant this host the right (on AWS, readers need s3:GetObject and s3:ListBucket), "
        "or set KCACHE_MODE=read-only if it should not write."
    ),
}


def remedy_for(store: Store, fault: StoreError) -> str:
    """What the user can do about this store's fault, as a sentence."""
    return _REMEDIES.get((store.label, fault.reason), fault.remedy)
