"""The write side of a cache: it takes packed entries, and sees that they reach the store."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from .._base.background import Background, ExitStep
from .._base.forks import PerProcess
from .._config.settings import Settings
from .._events.faults import Faults
from .._events.journal import Journal
from .._tiers.tiers import Tiers
from .backlog import Backlog
from .courier import Courier
from .exit_deadline import EXIT_SECONDS
from .flusher import Flusher
from .outbox import Outbox
from .publisher import Publisher
from .queue import UploadQueue
from .unsent import Unsent
from .upload import Upload


class Uploads:
    """Sends entries in the background. It is `Cache.uploads`, and idle on a host that only reads.

    Adapters use `paused` and `prepare_to_fork`. The core calls the rest.
    """

    def __init__(
        self,
        settings: Settings,
        tiers: Tiers,
        journal: Journal,
        faults: Faults,
        background: Callable[[], Background],
    ) -> None:
        self._settings, self._tiers, self._journal = settings, tiers, journal
        self._faults, self._background = faults, background
        self._publisher = Publisher(tiers, journal)
        self._outbox = Outbox(tiers, journal.folder.name)
        self._courier = Courier(settings.variables, journal.folder.name)
        self._flusher = PerProcess(self._start_threads)

    def paused(self) -> AbstractContextManager[None]:
        """Hold back uploads inside the block, whose threads would slow the code that it times."""
        return self.queue().paused() if self._settings.writes else nullcontext()

    def prepare_to_fork(self) -> None:
        """Get a pool's parent process ready for the compile workers that it will fork.

        It imports the store's libraries once for all of them. From then on this process and
        those send only their own entries, and leave the rest of the outbox to the program.
        """
        self._outbox.is_left_to_others = True
        with self._faults.catch("import the store's libraries"):
            self._tiers.store.backend.import_libraries()

    def queue(self) -> UploadQueue:
        """This process's queue. The first call starts its threads, and has it flushed at exit."""
        return self._flusher().queue

    def send(self, upload: Upload, *, after_earlier: bool = False) -> None:
        """Put an upload in the outbox and the queue, where it can wait `after_earlier` ones."""
        if not upload.blobs_in_memory:
            upload = self._outbox.add(upload)
            self.expect_entries()
        self.queue().submit(upload, after_earlier=after_earlier)
        if self._settings.strict:  # a failed upload must reach the caller
            self.flush()

    def expect_entries(self) -> None:
        """Have a courier stand by, to send the outbox if this process dies.

        A strict cache needs none, since it waits for each upload.
        """
        if not (self._settings.strict or self._outbox.is_left_to_others):
            self._courier.stand_by()

    def flush(self, seconds: float = EXIT_SECONDS) -> bool:
        """Send all that waits. False if a fault or the time limit left some."""
        return not self._settings.writes or self._flusher().flush(seconds)

    @property
    def are_pending(self) -> bool:
        """Whether any process of this run has left something in the outbox."""
        return any(self._outbox.of_this_run())

    def _start_threads(self) -> Flusher:
        store, background, unsent = (
            self._tiers.store.guarded,
            self._background(),
            Unsent(self._journal),
        )
        queue = UploadQueue(self._publisher, store, self._outbox, unsent, self._faults, background)
        backlog = Backlog(queue, self._outbox)
        flusher = Flusher(queue, backlog, self._tiers, self._courier, self._journal)
        background.at_exit(ExitStep.FLUSH_UPLOADS, flusher.flush_at_exit)
        return flusher
