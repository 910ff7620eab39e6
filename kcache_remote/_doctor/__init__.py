"""What `kcache doctor` checks. The detail of each failure names its mend."""

from .finding import Finding, State
from .hooks import check_hooks
from .settings import check_settings
from .stores import check_stores

__all__ = ["Finding", "State", "check_hooks", "check_settings", "check_stores"]
