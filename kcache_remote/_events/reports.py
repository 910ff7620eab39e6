"""What a process tells others of its run: the fleet's Redis, and the program's own log."""

from collections.abc import Callable

from .._base.background import Background, ExitStep
from .._config.settings import Settings
from .._stores.guarded_redis import GuardedRedis
from .fleet_sender import FleetSender
from .journal import Journal, log


class Reports:
    """Reports on a run. It is `Cache.reports`, which only the core calls."""

    def __init__(
        self,
        settings: Settings,
        journal: Journal,
        redis: GuardedRedis | None,
        background: Callable[[], Background],
    ) -> None:
        self._settings, self._journal, self._background = settings, journal, background
        self._sender = redis and FleetSender(
            settings.fleet, journal.folder, redis, background, settings.label
        )

    def begin_run(self) -> None:
        """Record that the run has begun. Its first process calls this, and logs the summary."""
        self._journal.begin()
        if self._settings.summary:
            self._background().at_exit(ExitStep.LOG_SUMMARY, self._log_summary)

    def note_event(self) -> None:
        """Have the journal's new events sent to the fleet, soon or at exit."""
        if self._sender:
            self._sender.note_event()

    def send_leftovers(self) -> None:
        """Send the events that killed processes of this run have left. It waits only briefly."""
        if self._sender:
            self._sender.send_leftovers()

    def _log_summary(self) -> None:
        from .summary import summary_of

        # At the level that a program shows without having set up logging.
        log.warning("kcache: %s", summary_of(self._journal.folder))
