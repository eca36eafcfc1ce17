"""Requests as messages: one for each where a key has its own session, and bundles in lanes."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import inf
from secrets import token_hex
from typing import Final, NamedTuple

from convoy.core.jsontext import encode
from convoy.core.storage.messages import Action, AnyRequest, Pack, bundled
from convoy.ports import Bus, Message
from convoy.runtime.gatherer import Call, Gatherer
from convoy.runtime.routes import Route

_BUNDLE_BYTES: Final = 192 * 1024
_SIDE_BY_SIDE, _IN_TURNS = 250, 10  # the most requests in a bundle
_SENT_TOGETHER: Final = 500  # requests; few enough to get through a throttled namespace
_LONGEST_REST_SECONDS: Final = 0.05


class Shipment(NamedTuple):
    """What one caller sends."""

    route: Route
    requests: Sequence[AnyRequest]
    trace: str | None


class _Encoded(NamedTuple):
    request: bytes
    trace: str | None


class LaneSender:
    """Lets concurrent senders of packs share the messages of one queue's lanes.

    A lane takes three round trips over a message: to receive, to commit and to complete. A send
    takes one. So once callers crowd into the same lanes, sending as fast as possible would only
    queue small messages there. The sender then rests for the other two, or for less if few were
    crowded together, and the next messages are fuller.
    """

    def __init__(self, bus: Bus, queue: str) -> None:
        self.send = Gatherer(self._send_front).send
        self._bus = bus
        self._queue = queue
        self._rests_until = -inf

    async def _send_front(self, calls: Sequence[Call[Shipment]]) -> int:
        time = asyncio.get_running_loop().time
        if (began := time()) < self._rests_until:
            until, self._rests_until = self._rests_until, -inf
            await asyncio.sleep(until - began)
            return 0
        shipments = _front_of(call.load for call in calls)
        await self._bus.send(self._queue, messages := as_messages(shipments, True))
        if (crowding := 1 - len(messages) / len(shipments)) > 0:
            rest = 2 * crowding * (time() - began)
            self._rests_until = time() + min(rest, _LONGEST_REST_SECONDS)
        return len(shipments)


def _front_of(shipments: Iterable[Shipment]) -> list[Shipment]:
    """The first, and those behind it that can go with it."""
    front: list[Shipment] = []
    count = 0
    for it in shipments:
        count += len(it.requests)
        if front and (count > _SENT_TOGETHER or it.route.epoch != front[0].route.epoch):
            break
        front.append(it)
    return front


def as_messages(
    shipments: Sequence[Shipment], ordered: bool, due: float | None = None
) -> list[Message]:
    """For shipments of one epoch."""
    bodies = _in_lanes if shipments[0].route.layout.lanes else _apart
    send = token_hex(16)  # new each time, so a queue that detects duplicates drops no message
    return [
        Message(
            body, f"{send}-{n}", session, due, properties={"traceparent": trace} if trace else None
        )
        for n, (session, body, trace) in enumerate(bodies(shipments, ordered))
    ]


def _apart(shipments: Sequence[Shipment], ordered: bool) -> Iterator[tuple[str, bytes, str | None]]:
    for route, requests, trace in shipments:
        for it in requests:
            is_bare = not route.epoch and (ordered or type(it) is not Pack)
            body = encode(it) if is_bare else bundled(route.epoch, ordered, [encode(it)])
            yield it.key.session, body, trace


def _in_lanes(
    shipments: Sequence[Shipment], ordered: bool
) -> Iterator[tuple[str, bytes, str | None]]:
    epoch, layout = shipments[0].route.epoch, shipments[0].route.layout
    lanes: dict[int, list[_Encoded]] = defaultdict(list)
    for _, requests, trace in shipments:
        for it in requests:
            lanes[layout.lane_of(it.key)].append(_Encoded(encode(it), trace))
    most = _IN_TURNS if layout.in_turns else _SIDE_BY_SIDE
    if type(shipments[0].requests[0]) is Action:
        most = 1  # in a bundle that ran late, it would be sent again, behind its key's later ones
    for lane, encoded in lanes.items():
        for some in _fitting(encoded, most):
            body = bundled(epoch, ordered, [it.request for it in some])
            traces = {it.trace for it in some}  # a message can follow only one
            yield f"lane-{epoch}-{lane}", body, traces.pop() if len(traces) == 1 else None


def _fitting(encoded: list[_Encoded], most: int) -> Iterator[list[_Encoded]]:
    start = size = 0
    for at, (request, _) in enumerate(encoded):
        if at > start and (at - start == most or size + len(request) > _BUNDLE_BYTES):
            yield encoded[start:at]
            start, size = at, 0
        size += len(request)
    yield encoded[start:]
