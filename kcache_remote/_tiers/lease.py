"""A claim, in Redis, to compile one key. It only ever saves work, so losing it is harmless.

    PREFIXlease:NAMESPACE:KIND:DIGEST = "1 held TOKEN" | "1 done TOKEN" | "1 failed TOKEN"

The outcome stays for a while, which tells a host that missed just before to look again.
"""

from dataclasses import dataclass

from .._base.errors import StoreError
from .._stores.guarded import Priority
from .._stores.guarded_redis import GuardedRedis
from .._stores.store import unless_forbidden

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
    """One key's lease. Its state is empty while it is vacant. Methods raise `StoreError`."""

    redis: GuardedRedis
    name: str

    def read(self, priority: Priority) -> str:
        """The lease's state."""
        backend = self.redis.backend
        return _text(
            self.redis.read(lambda: backend.get(self.name, _MAX_STATE_BYTES) or b"", priority)
        )

    def swap(self, expected: str, state: str, priority: Priority) -> str:
        """Set the state if the lease is vacant or as expected. Returns its state then."""
        backend, forbidden = self.redis.backend, list[StoreError]()
        seconds = LEASE_SECONDS if state.startswith(HELD) else _OUTCOME_SECONDS
        arguments = expected, state, int(seconds * 1000)

        def request() -> bytes | None:
            # A Redis user without EVAL may still write entries, so this must trip no breaker.
            with unless_forbidden(forbidden.append):
                command = ("EVAL", _SWAP, 1, backend.prefix + self.name, *arguments)
                return bytes(backend.send(command)[0])
            return None

        answer = self.redis.write(request, priority)
        for fault in forbidden:
            self.redis.on_fault(backend, fault)
            raise fault
        return _text(answer)


def _text(state: bytes | None) -> str:
    return (state or b"")[:_MAX_STATE_BYTES].decode(errors="replace")
