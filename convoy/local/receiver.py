"""The receiving side of the embedded bus: what Service Bus gives the Functions host.

One process at a time may receive under locks: the host. Receiving is the same with and without
sessions: `accept` a lock, `receive` and settle until there is nothing left, `close`. Without
sessions, a lock covers one message.
"""

import asyncio
import dataclasses
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from math import inf
from typing import Final

from filelock import Timeout
from msgspec.structs import replace

from convoy.core.errors import Unavailable
from convoy.local.database import Database
from convoy.local.sessions import Delivery, Lock, LockLost, Sessions, Waiters
from convoy.local.shelves import Shelves, Stored
from convoy.local.virtual_time import VirtualLoop
from convoy.ports import DEAD, DESCRIPTION, EXHAUSTED, EXPIRED, REASON, Clock, QueueOptions

SCHEDULED: Final = "/$scheduled"
DEFERRED: Final = "/$deferred"

_WATCH_SECONDS: Final = 0.02  # between looks for other processes' messages
_ACTIVATION_SECONDS: Final = 0.005  # a crowd of scheduled messages is moved in steps this far apart
_STEP: Final = 1000  # messages read at a time
_WINDOW: Final = 20_000  # waiting sessions kept in memory; later messages stay on disk alone


class LocalReceiver:
    """Locks, deliveries and time. `LocalBus` adds sending and looking."""

    def __init__(
        self, database: Database, clock: Clock, queues: Mapping[str, QueueOptions]
    ) -> None:
        self.queues = dict(queues)
        self.clock = clock
        self.deaths: Counter[str] = Counter()
        """By queue, how many messages this process has dead-lettered."""
        self.burials = Waiters()
        """Woken at each of those, and whenever another process may have added one."""
        self._database = database
        self._shelves = Shelves(database)
        self._host_lock = database.file_lock("host")
        self._hosting = False
        self._sessions: dict[str, Sessions] = {}
        self._in_flight: set[int] = set()
        self._commits = Waiters()
        self._version: int | None = None
        self._alarm_at = inf
        self._alarm: asyncio.TimerHandle | None = None
        self._watcher: asyncio.TimerHandle | None = None
        database.before_close.append(self._stop_hosting)

    def try_hosting(self) -> bool:
        """Become the one receiver until the database closes, unless another process is."""
        if self._hosting:
            return True
        try:
            if self._host_lock:
                self._host_lock.acquire(blocking=False)
        except Timeout:
            return False
        self._hosting = True
        self._database.before_commit.append(lambda: self._shelves.save_in_flight(self._in_flight))
        self._database.after_commit.append(self._committed)
        self._database.after_rollback.append(self._rolled_back)
        # What the last host was working on may be what killed it.
        for row in self._shelves.load_in_flight():
            if stored := self._shelves.get(row):
                self._count_failure(stored, self._shelves.path_of(row))
        self._database.flush()
        self._ring_by(self._shelves.next_due() or inf)
        if self._host_lock and not isinstance(asyncio.get_running_loop(), VirtualLoop):
            self._watch()
        return True

    async def accept(self, path: str, session: str | None = None, wait: float = 0) -> Lock | None:
        """Lock the named session, or else the next with messages, waiting up to `wait` for one."""
        sessions = self._sessions.get(path) or self._listen(path)
        now = self._now()
        deadline = now + wait
        while session is None and not sessions.available:
            if sessions.behind or not wait:  # otherwise the next commit or look will tell
                self._read_arrivals(sessions)
                if sessions.available:
                    break
            if now >= deadline:
                return None
            await sessions.acceptors.wait(max(deadline - now, 1e-6))
            now = self._now()
        if session is not None:
            self._read_arrivals(sessions, window=inf)
        lock = sessions.lock(session, now)
        if lock.until < self._alarm_at:
            self._ring_by(lock.until)
        return lock

    def session_id(self, lock: Lock) -> str:
        """A locked session's id, as its next message spells it."""
        stored = self._shelves.get(lock.rows[0]) if lock.rows else None
        return (stored and stored.message.session) or str(lock.key)

    async def receive(self, lock: Lock, wait: float = 0) -> Delivery | None:
        """The next message under the lock, waiting up to `wait` for one."""
        now = self._check(lock)
        deadline = now + wait
        while True:
            while lock.rows:
                if stored := self._shelves.get(lock.rows.popleft()):  # unless it was taken
                    may_expire = lock.queue.expiries or lock.queue.options.time_to_live
                    if may_expire and self._expire(lock, stored, now):
                        continue
                    delivery = lock.unsettled[stored.row] = Delivery(lock, stored)
                    self._in_flight.add(stored.row)
                    self._database.begin()
                    await self._database.durable()
                    return delivery
            if now >= deadline or not lock.queue.options.sessions:
                return None
            lock.arrivals = lock.arrivals or Waiters()
            await lock.arrivals.wait(max(deadline - now, 1e-6))
            now = self._check(lock)

    async def complete(self, delivery: Delivery) -> None:
        """Remove the message as this turn commits, without waiting for that.

        A crash in between only delivers it again, as a crash just before this call would.
        """
        self._settle(delivery)
        self._shelves.remove(delivery.stored.row)
        self._release_if_spent(delivery.lock)

    async def abandon(self, delivery: Delivery) -> None:
        """Count a failed delivery. The message comes next again, unless that was its last."""
        self._settle(delivery)
        self._give_back(delivery, failed=True)
        self._release_if_spent(delivery.lock)
        await self._database.durable()

    async def dead_letter(self, delivery: Delivery, reason: str, description: str = "") -> None:
        path = delivery.lock.queue.path
        if path.endswith(DEAD):
            raise ValueError("A dead letter cannot be dead-lettered again.")
        self._settle(delivery)
        self._bury(delivery.stored, path, reason, description)
        self._release_if_spent(delivery.lock)
        await self._database.durable()

    async def defer(self, delivery: Delivery) -> None:
        """Set the message aside, where only `peek` finds it."""
        self._settle(delivery)
        deferred = replace(delivery.stored, first_number=delivery.sequence_number)
        self._shelves.move(deferred, delivery.lock.queue.path + DEFERRED)
        self._release_if_spent(delivery.lock)
        await self._database.durable()

    async def release(self, delivery: Delivery) -> None:
        """Give the message back, uncounted."""
        self._settle(delivery)
        self._give_back(delivery, failed=False)
        self._release_if_spent(delivery.lock)

    async def renew(self, lock: Lock) -> float:
        """Extend the lock, and return when it now lapses."""
        lock.until = self._check(lock) + lock.queue.options.lock_seconds
        return lock.until

    async def close(self, lock: Lock) -> None:
        """Let go. Unsettled messages return uncounted. Closing an ended lock does nothing."""
        self._now()
        self._end(lock, failed=False)

    def lapse(self, lock: Lock) -> None:
        """End a lock as if its time were up. Its holder finds out at its next call."""
        self._end(lock, failed=True)

    def locks(self) -> list[Lock]:
        return [lock for sessions in self._sessions.values() for lock in sessions.locks.values()]

    async def until_idle(self, paths: Collection[str], horizon_seconds: float = 0) -> None:
        """Return once `paths` are empty and nothing is scheduled within the horizon.

        It waits for this process's commits, or polls while another process is the host.
        """
        while True:
            self._catch_up()
            if self._shelves.is_idle(paths, self.clock() + horizon_seconds):
                await self._database.durable()
                return
            await self._commits.wait(inf if self._hosting else _WATCH_SECONDS)

    # Locks and deliveries

    def _check(self, lock: Lock) -> float:
        now = self._now()
        if not lock.until:
            raise LockLost(f"The lock on {lock.queue.path} has ended.")
        return now

    def _settle(self, delivery: Delivery) -> None:
        lock, row = delivery.lock, delivery.stored.row
        self._check(lock)
        if lock.unsettled.get(row) is not delivery:
            raise LockLost("The message is already settled.")
        del lock.unsettled[row]
        self._in_flight.discard(row)

    def _release_if_spent(self, lock: Lock) -> None:
        if not lock.queue.options.sessions:
            lock.queue.release(lock)

    def _end(self, lock: Lock, *, failed: bool) -> None:
        if not lock.until:
            return
        while lock.unsettled:
            row, delivery = lock.unsettled.popitem()
            self._in_flight.discard(row)
            self._give_back(delivery, failed=failed)
        lock.queue.release(lock)

    def _give_back(self, delivery: Delivery, *, failed: bool) -> None:
        self._database.begin()
        if not failed or self._count_failure(delivery.stored, delivery.lock.queue.path):
            delivery.lock.put_back(delivery.stored.row)

    def _count_failure(self, stored: Stored, path: str) -> bool:
        """Count a failed delivery, and say whether the message gets another."""
        options = self.queues.get(path)  # None for dead letters, which have no limit
        if options and stored.failures + 1 >= options.max_deliveries:
            description = f"Not completed in {options.max_deliveries} deliveries."
            self._bury(stored, path, EXHAUSTED, description)
            return False
        self._shelves.count_failure(stored.row)
        return True

    def _expire(self, lock: Lock, first: Stored, now: float) -> bool:
        """If any message under the lock has expired, they all do. Says whether they did."""
        path, options, expiries = lock.queue.path, lock.queue.options, lock.queue.expiries
        soonest = min(first.expires(options), expiries.get(lock.key, inf))
        if soonest > now or path.endswith(DEAD):
            return False
        waiting = [first, *filter(None, map(self._shelves.get, lock.rows))]
        if (soonest := min(stored.expires(options) for stored in waiting)) > now:
            expiries[lock.key] = soonest  # the one that has run out was completed in time
            return False
        lock.rows.clear()
        for stored in waiting:
            if options.dead_letters_on_expiry:
                self._bury(stored, path, EXPIRED, "Its time to live ran out.")
            else:
                self._shelves.remove(stored.row)
        return True

    def _bury(self, stored: Stored, queue: str, reason: str, description: str) -> None:
        why = {REASON: reason, DESCRIPTION: description}
        message = stored.message._replace(properties={**(stored.message.properties or {}), **why})
        dead = replace(stored, message=message, first_number=stored.sequence_number)
        self._shelves.move(dead, queue + DEAD)
        self.deaths[queue] += 1
        self.burials.wake()

    # Time. One alarm serves every lock and every scheduled message.

    def _now(self) -> float:
        """The time, once all that was due by then has happened."""
        now = self.clock()
        if now >= self._alarm_at:
            self._tick(now)
        return now

    def _ring_by(self, when: float) -> None:
        if self._hosting and when < self._alarm_at:
            if self._alarm:
                self._alarm.cancel()
            self._alarm_at = when
            delay = max(when - self.clock(), 1e-6)
            self._alarm = asyncio.get_running_loop().call_later(delay, self._ring)

    def _ring(self) -> None:
        with suppress(Unavailable):  # the rollback has set the alarm again
            self._tick(self.clock())

    def _tick(self, now: float) -> None:
        self._alarm_at = inf
        for lock in self.locks():
            if lock.until <= now:
                self.lapse(lock)
        soonest = now + _ACTIVATION_SECONDS if self._activate(now) else now
        lapses = [lock.until for lock in self.locks()]
        self._ring_by(min([max(self._shelves.next_due() or inf, soonest), *lapses]))

    def _activate(self, now: float) -> bool:
        """Move due messages to the tails of their queues, and say whether there were any."""
        if (self._shelves.next_due() or inf) > now:
            return False
        self._database.begin()
        while due := self._shelves.due(now, _STEP):
            for stored in due:
                queue = self._shelves.path_of(stored.row).removesuffix(SCHEDULED)
                self._shelves.move(replace(stored, enqueued=now, first_number=None), queue)
        self._read_grown()
        return True

    def _catch_up(self) -> None:
        """Make counts and listings true, even if no host is running."""
        self._activate(self._now())

    # Keeping the sessions in step with the database

    def _listen(self, path: str) -> Sessions:
        options = self._options(path.removesuffix(DEAD))
        if not self.try_hosting():
            raise Unavailable(f"Another process is receiving from {self._database.path}.")
        if path.endswith(DEAD):
            options = dataclasses.replace(options, sessions=False)
        sessions = self._sessions[path] = Sessions(path, options)
        self._read_arrivals(sessions)
        return sessions

    def _read_arrivals(self, sessions: Sessions, window: float = _WINDOW) -> None:
        # Rows may be uncommitted. That is safe: `receive` waits, and a rollback forgets them.
        sessions.behind = True
        while sessions.behind and len(sessions.available) < window:
            rows, sessions.unread = self._shelves.arrivals(sessions.path, sessions.unread, _STEP)
            sessions.add(rows)
            sessions.behind = len(rows) == _STEP

    def _read_grown(self) -> None:
        for path, sessions in self._sessions.items():
            if path in self._shelves.grown:
                self._read_arrivals(sessions)
        self._shelves.grown.clear()

    def _committed(self) -> None:
        self._read_grown()
        self._commits.wake()

    def _rolled_back(self) -> None:
        self._in_flight.clear()
        for sessions in self._sessions.values():
            sessions.forget()
        self._version = None
        if self._alarm:
            self._alarm_at = inf
            self._ring_by(self.clock() + 1)

    def _watch(self) -> None:
        self._watcher = asyncio.get_running_loop().call_later(_WATCH_SECONDS, self._watch)
        with suppress(Unavailable):
            self._now()  # the loop's timers stand still while the machine sleeps
            [(version,)] = self._database.query("PRAGMA data_version")
            if version != self._version:
                self._version = version
                self._shelves.grown.update(self._sessions)
                self._committed()
                self.burials.wake()
                self._ring_by(self._shelves.next_due() or inf)

    def _stop_hosting(self) -> None:
        self._hosting = False
        for timer in (self._alarm, self._watcher):
            if timer:
                timer.cancel()
        if self._host_lock:
            self._host_lock.release()

    def _options(self, queue: str) -> QueueOptions:
        if options := self.queues.get(queue):
            return options
        raise Unavailable(f"There is no queue called {queue!r}.")
