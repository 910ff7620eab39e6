"""A claim, in Redis, to compile one key. It only ever saves work, so losing it is harmless.

    PREFIXlease:NAMESPACE:KIND:DIGEST = "1 held TOKEN" | "1 done TOKEN" | "1 failed TOKEN"

The outcome stays for a while, which tells a host that missed just before to look again.
"""

from dataclasses import dataclass

from .._base.errors import Fault, StoreError
from .._stores.guarded import Tier
from .._stores.redis import RedisStore

HELD, DONE, FAILED = "1 held ", "1 done ", "1 failed "
LEASE_SECONDS = 7.0
_OUTCOME_SECONDS = 60.0
_MAX_STATE_BYTES = 128
# An evicted or failed-over lease is vacant, so its holder's next heartbeat restores it.
_SWAP = """
local state = redis.call('GET', KEYS[1])
if state and state ~= ARGV[1] then return state end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return ARGV[2]
"""


@dataclass(frozen=True)
class Lease:
    """Each method returns the state that Redis then has, which is empty if the lease is vacant."""

    tier: Tier
    name: str

    def read(self) -> str:
        return _text(
            self.tier.read(lambda: self.tier.store.get(self.name, _MAX_STATE_BYTES) or b"")
        )

    def swap(self, expected: str, state: str) -> str:
        """Set the state, if the lease is vacant or as expected. Raises `StoreError`."""
        store = self.tier.store
        assert isinstance(store, RedisStore)
        seconds = LEASE_SECONDS if state.startswith(HELD) else _OUTCOME_SECONDS
        arguments = expected, state, int(seconds * 1000)

        def request() -> str | StoreError:
            try:
                return _text(
                    store.send(("EVAL", _SWAP, 1, store.prefix + self.name, *arguments))[0]
                )
            except StoreError as fault:
                if fault.reason is not Fault.FORBIDDEN:
                    raise
                return fault  # a user without EVAL may still write entries

        if isinstance(answer := self.tier.write(request), StoreError):
            self.tier.report(store, answer)
            raise answer
        return answer


def _text(state: bytes | None) -> str:
    return (state or b"")[:_MAX_STATE_BYTES].decode(errors="replace")
