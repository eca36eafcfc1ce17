"""Where Convoy's own requests go: the one place that gives a key its queue and its session.

Each workflow has a route (`routes.py`), and each message names the epoch that it was sent under.
A request that arrives under another epoch is in the wrong session, and must not run there.

    A pack that was sent in order is then a *stray*. Passed on at once, it could land behind its
    successors. Nor need it be: its send was not confirmed, so its sender sends it again. But
    nothing is thrown away on the word of a message count. It comes back much later as a dead letter
    would, and is then, all being well, a repeat.

    Anything else has no place to lose, and is passed on.

A change ends only when the queue is seen empty, which retries and polls alone could prevent. So
while it lasts, wake-ups come on a *beat* that slows as time passes. They run in its first half, and
those that are left wait for the next.
"""

from collections.abc import Mapping, Sequence
from math import ceil, log2
from typing import Final

from msgspec.structs import replace

from convoy.core.define.layout import Layout
from convoy.core.errors import Unavailable
from convoy.core.storage.messages import FORMAT, AnyRequest, Bundle, Pack, Sweep, Wake
from convoy.ports import Backend
from convoy.runtime.bundling import LaneSender, Shipment, as_messages
from convoy.runtime.installation import Installation
from convoy.runtime.patience import seconds_of_patience
from convoy.runtime.routes import Route, RouteKeeper

STRAY_SECONDS: Final = 60 * 60

_LONGEST_BEAT_SECONDS: Final = 256


class Router:
    def __init__(
        self,
        backend: Backend,
        queues: Mapping[str, str],
        layouts: Mapping[str, Layout],
        installation: Installation,
    ) -> None:
        """`layouts` are those that this instance's code and settings ask for."""
        self.routes = {
            name: RouteKeeper(backend, name, queues[name], it) for name, it in layouts.items()
        }
        self.installation = installation
        self._bus = backend.bus
        self._clock = backend.clock
        self._queues = queues
        self._lanes = {name: LaneSender(backend.bus, queues[name]) for name in layouts}
        self._leads = False

    def lead(self) -> None:
        """This process is one of the app's instances, so its layouts are the ones to change to."""
        if not self._leads:
            self._leads = True
            for keeper in self.routes.values():
                keeper.leads = True

    async def send(
        self,
        requests: Sequence[AnyRequest],
        *,
        due: float | None = None,
        trace: str | None = None,
        wait: bool = False,
    ) -> None:
        """Send requests for keys of one workflow, in order. `trace` is a `traceparent`.

        While the route changes, packs meet `Unavailable`, unless they may `wait` for the end.
        A consumer must not wait: the change waits for its message.
        """
        if not requests:
            return
        if not self.installation.is_checked:
            await self.installation.check()
        workflow = requests[0].key.workflow
        keeper, queue = self.routes[workflow], self._queues[workflow]
        ordered = due is None and Pack in map(type, requests)
        # The check comes afterwards, so the route as it was last seen is good enough to try.
        route = keeper.last if keeper.last and keeper.last.is_open else await keeper.current()
        if not ordered:
            if route.phase == "sealed" or (not route.is_open and _only_wake(requests)):
                due = self._on_the_beat(route, due)
            await self._bus.send(queue, as_messages([Shipment(route, requests, trace)], False, due))
            return
        if wait and not route.is_open:
            await keeper.await_change(seconds_of_patience())
            route = await keeper.current()
        if route.is_open:
            keeper.prefetch()
            shipment = Shipment(route, requests, trace)
            if route.layout.lanes:
                await self._lanes[workflow].send(shipment)
            else:
                await self._bus.send(queue, as_messages([shipment], True))
            if await _is_confirmed(keeper, route):
                return
        raise Unavailable(f"The lanes of {workflow} are changing, once its queue has drained.")

    async def pass_on(self, bundle: Bundle, trace: str | None) -> None:
        """For a bundle that `is_out_of_turn`."""
        strays: list[AnyRequest] = []
        others: list[AnyRequest] = []
        for it in bundle.requests:
            (strays if bundle.ordered and type(it) is Pack else others).append(it)
        # With a time, a pack among them is not sent in order, which would wait for this message.
        await self.send(others, due=self._clock(), trace=trace)
        # A release without lanes checks nothing, and will not send it again.
        is_final = any(it.format == 1 for it in strays)
        await self.put_off(strays, 0 if is_final else STRAY_SECONDS)

    async def put_off(self, requests: Sequence[AnyRequest], seconds: float) -> None:
        """Have requests come again later. Packs lose their place, as dead letters do."""
        await self.send(as_recovered(requests), due=self._clock() + seconds)

    def is_out_of_turn(self, bundle: Bundle, route: Route) -> bool:
        """Its epoch is over or has yet to open, or it has missed the beat."""
        if route.phase == "sealed" or bundle.epoch < route.epoch:
            return True
        if route.is_open:
            return False
        beat = self._beat(route)
        return self._clock() % beat >= beat / 2 and _only_wake(bundle.requests)

    def _on_the_beat(self, route: Route, due: float | None) -> float:
        now, beat = self._clock(), self._beat(route)
        return (max(due or now, now) // beat + 1) * beat

    def _beat(self, route: Route) -> float:
        seconds = max((self._clock() - route.since) / 8, 1)
        return float(min(2 ** ceil(log2(seconds)), _LONGEST_BEAT_SECONDS))


def _only_wake(requests: Sequence[AnyRequest]) -> bool:
    return all(isinstance(it, Wake | Sweep) for it in requests)


def as_recovered(requests: Sequence[AnyRequest]) -> list[AnyRequest]:
    return [
        replace(it, recovered=True, in_turn=False, format=FORMAT) if type(it) is Pack else it
        for it in requests
    ]


async def _is_confirmed(keeper: RouteKeeper, sent_under: Route) -> bool:
    route = await keeper.current()
    return route.is_open and route.epoch == sent_under.epoch
