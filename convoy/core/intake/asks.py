"""What a sender can ask to hear about its transaction."""

from typing import Annotated

from pydantic import BeforeValidator

from convoy.core.define.fields import Id, Moment, seconds
from convoy.core.define.op import Op
from convoy.core.errors import Malformed
from convoy.core.jsontext import show
from convoy.core.spelling import fold
from convoy.core.storage.messages import Acknowledgment, Reply

LEVELS: dict[str, tuple[Acknowledgment, ...]] = {
    "none": (),
    "fullReachQueue": ("reached", "not_reached"),
    "nackReachQueue": ("not_reached",),
    "fullReceive": ("not_reached", "received", "not_received"),
    "nackReceive": ("not_reached", "not_received"),
}
_LEVELS = {fold(name): wanted for name, wanted in LEVELS.items()}
ASKS = dict.fromkeys(("ack", "ackQueue", "receiveBy", "responseQueue", "traceRoute"))
_LONGEST_CORRELATION = 256


class Asks(Op):
    ack: Annotated[list[str], BeforeValidator(lambda v: v if type(v) is list else [v])] = []  # noqa: RUF012
    ack_queue: Id | None = None
    receive_by: Moment | None = None
    response_queue: Id | None = None
    correlation_id: Id | None = None
    trace_route: bool = False

    def reply(self, id: str, reply_to: str | None, correlation_id: str | None) -> Reply:
        """With the message's own `ReplyTo` and `CorrelationId` as defaults."""
        wanted: set[Acknowledgment] = set()
        for level in self.ack:
            if fold(level) not in _LEVELS:
                raise Malformed(f"ack {show(level)} is not one of {', '.join(LEVELS)}")
            wanted.update(_LEVELS[fold(level)])
        if correlation_id and len(correlation_id) > _LONGEST_CORRELATION:
            correlation_id = None  # it must not make the transaction outgrow the next queue
        return Reply(
            correlation_id=self.correlation_id or correlation_id or id,
            acknowledgments=tuple(sorted(wanted)),
            ack_queue=(self.ack_queue or reply_to) if wanted else None,
            receive_by=seconds(self.receive_by) if self.receive_by else None,
            response_queue=self.response_queue or reply_to,
            trace_route=self.trace_route,
        )
