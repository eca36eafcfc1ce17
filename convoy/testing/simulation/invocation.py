"""One delivery of one message, as the simulation follows it through the calls that it makes."""

from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property

from convoy.core.storage.messages import AnyRequest, decode_bundle
from convoy.local.sessions import Delivery
from convoy.ports import Message
from convoy.runtime.sources.takeover import is_memo


@dataclass(eq=False)
class Invocation:
    delivery: Delivery

    @property
    def has_lock(self) -> bool:
        return self.delivery in self.delivery.lock.unsettled.values()

    @property
    def message(self) -> tuple[str, int]:
        """The same for each delivery of it."""
        return self.delivery.lock.queue.path, self.delivery.sequence_number

    def requests_for(self, partition: str) -> list[AnyRequest]:
        """Only a consumer's has any."""
        return [it for it in self._requests if it.key.partition == partition]

    @cached_property
    def _requests(self) -> list[AnyRequest]:
        return requests_in(self.delivery.message)


def requests_in(message: Message) -> list[AnyRequest]:
    """For any message of a workflow's queue."""
    return [] if is_memo(message) else decode_bundle(message.body).requests


invocation: ContextVar[Invocation | None] = ContextVar("invocation", default=None)
timed_out: ContextVar[bool] = ContextVar("timed_out", default=False)
"""Whether this task carries out a call that its caller has stopped waiting for."""
