"""The Bus port on Azure Service Bus."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Final, Self

from azure.core.credentials_async import AsyncTokenCredential
from azure.core.exceptions import ResourceNotFoundError
from azure.servicebus import ServiceBusMessage
from azure.servicebus.aio import ServiceBusClient, ServiceBusReceiver
from azure.servicebus.aio.management import ServiceBusAdministrationClient

from convoy.azure import DEFAULT_CONNECTION, failures
from convoy.azure.connection import HTTP_OPTIONS, Connection
from convoy.azure.reading import Reader, as_peeked
from convoy.azure.sender import Batch, SharedSender, fits
from convoy.core.errors import Misconfigured, TooLarge, Unavailable
from convoy.ports import (
    DEAD,
    MAX_MESSAGE_BYTES,
    SUBSCRIPTIONS,
    Depth,
    Message,
    Peeked,
    QueueOptions,
    check_properties,
)

_EMULATOR: Final = re.compile("UseDevelopmentEmulator=true", re.IGNORECASE)
_ENTITY_PATH: Final = re.compile("EntityPath=([^;]+)", re.IGNORECASE)
_FOREVER: Final = timedelta(days=10_675_199)  # .NET's TimeSpan.MaxValue, which means "no limit"
_QUEUE_MEGABYTES: Final = 5120  # the most that the Standard tier allows
_RECEIVE_SECONDS: Final = 3  # how long a dead letter that was seen is waited for

# A message's AMQP framing, with room for the trace context that the SDK may add.
_FRAMING_BYTES: Final = 320
_PROPERTY_FRAMING_BYTES: Final = 10


class AzureBus:
    """Use it from one event loop. `client_options` go to the SDK's clients."""

    def __init__(
        self,
        settings: Mapping[str, str],
        credential: AsyncTokenCredential | None = None,
        *,
        connection: str = DEFAULT_CONNECTION,
        deadline: float = 30,
        **client_options: Any,
    ) -> None:
        self._connection = Connection(settings, connection, "fullyQualifiedNamespace", credential)
        self._deadline = deadline
        self._client_options = client_options
        self._senders: dict[str, SharedSender] = {}
        self._readers: dict[str, Reader] = {}
        self._admin: ServiceBusAdministrationClient | None = None
        self._client: ServiceBusClient = self._build(
            ServiceBusClient, try_timeout=deadline / 3, retry_total=2, retry_backoff_factor=0.1
        )

    async def send(self, queue: str, messages: Sequence[Message]) -> None:
        sender = self._senders.get(queue) or self._new_sender(queue)
        for batch in _batches(messages):
            failure = await sender.send(batch)
            if failure and failures.is_too_large(failure):
                raise TooLarge(f"A message is larger than {queue!r} accepts. Send less in each.")
            if failure:
                raise Unavailable(f"Could not send to {queue!r}: {failures.explain(failure)}.")

    async def depth(self, queue: str) -> Depth:
        topic, _, subscription = queue.partition(SUBSCRIPTIONS)
        async with self._managing(queue) as admin:
            counts: Any = await (
                admin.get_subscription_runtime_properties(topic, subscription)
                if subscription
                else admin.get_queue_runtime_properties(queue)
            )
        return Depth(
            active=counts.active_message_count or 0,
            scheduled=0 if subscription else counts.scheduled_message_count or 0,
            dead=counts.dead_letter_message_count or 0,
        )

    async def options(self, queue: str) -> QueueOptions | None:
        topic, _, subscription = queue.partition(SUBSCRIPTIONS)
        found: Any
        entrance: Any  # what senders send to, which decides some things for a subscription
        async with self._managing(queue) as admin:
            try:
                if subscription:
                    found = await admin.get_subscription(topic, subscription)
                    entrance = await admin.get_topic(topic)
                else:
                    found = entrance = await admin.get_queue(queue)
            except ResourceNotFoundError:
                return None
            lifetime = min(it.default_message_time_to_live for it in (found, entrance))
            return QueueOptions(
                sessions=bool(found.requires_session),
                partitioned=bool(entrance.enable_partitioning),
                detects_duplicates=bool(entrance.requires_duplicate_detection),
                time_to_live=lifetime.total_seconds() if lifetime < _FOREVER else None,
                dead_letters_on_expiry=bool(found.dead_lettering_on_message_expiration),
                max_deliveries=found.max_delivery_count,
                lock_seconds=found.lock_duration.total_seconds(),
                forwards_to=found.forward_to or None,
                forwards_dead_letters_to=found.forward_dead_lettered_messages_to or None,
            )

    @property
    def host(self) -> str:
        return self._client.fully_qualified_namespace

    async def create_queue(self, queue: str, options: QueueOptions) -> None:
        """It cannot change one that exists: the service refuses that, as no ETag is given."""
        async with self._managing(queue, "create") as admin:
            lifetime = options.time_to_live
            await admin.create_queue(
                queue,
                requires_session=options.sessions,
                enable_partitioning=options.partitioned,
                requires_duplicate_detection=options.detects_duplicates,
                default_message_time_to_live=timedelta(seconds=lifetime) if lifetime else None,
                dead_lettering_on_message_expiration=options.dead_letters_on_expiry,
                max_delivery_count=options.max_deliveries,
                lock_duration=timedelta(seconds=options.lock_seconds),
                max_size_in_megabytes=_QUEUE_MEGABYTES,
            )

    async def peek(self, path: str, start: int = 0, limit: int = 100) -> list[Peeked]:
        reader = self._readers.get(path) or self._readers.setdefault(path, self._new_reader(path))
        return await reader.peek(start, limit)

    async def take_dead_letters(
        self, queue: str, recover: Callable[[Peeked], Awaitable[None]]
    ) -> None:
        # A reader owns a connection, and this one is too seldom needed to be kept.
        reader = self._new_reader(queue + DEAD)
        try:
            while await reader.peek(0, 1) and (letter := await reader.receive(_RECEIVE_SECONDS)):
                await recover(as_peeked(letter))
                await reader.complete(letter)
        finally:
            await reader.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        links: list[SharedSender | Reader] = [*self._senders.values(), *self._readers.values()]
        await asyncio.gather(*(link.close() for link in links))
        if self._admin:
            await self._admin.close()
        await self._connection.close()

    def _new_sender(self, queue: str) -> SharedSender:
        only = _ENTITY_PATH.search(self._connection.string)
        if only and only[1] != queue:
            raise Unavailable(
                f"Could not send to {queue!r}: the EntityPath in {self._connection.setting} limits "
                "it to another queue. Use the namespace's connection string."
            )
        new_sender = partial(self._client.get_queue_sender, queue)  # serves a topic as well
        sender = self._senders[queue] = SharedSender(new_sender, self._deadline)
        return sender

    def _new_reader(self, path: str) -> Reader:
        def new_receiver() -> ServiceBusReceiver:
            queue, _, subscription = path.removesuffix(DEAD).partition(SUBSCRIPTIONS)
            part = "deadletter" if path.endswith(DEAD) else None
            if subscription:
                return self._client.get_subscription_receiver(queue, subscription, sub_queue=part)
            return self._client.get_queue_receiver(queue, sub_queue=part)

        return Reader(path, new_receiver, self._deadline)

    def _build(self, client: Any, **options: Any) -> Any:
        connection, options = self._connection, options | self._client_options
        try:
            if not connection.string:
                return client(connection.address, connection.credential, **options)
            # The host takes "True" as well, which this SDK would silently ignore.
            string = _EMULATOR.sub(_EMULATOR.pattern, connection.string)
            return client.from_connection_string(string, **options)
        except ValueError:
            raise Misconfigured(
                f"{connection.setting} is malformed. A connection string looks like "
                "Endpoint=sb://...;SharedAccessKeyName=...;SharedAccessKey=..."
            ) from None

    @asynccontextmanager
    async def _managing(
        self, queue: str, verb: str = "inspect"
    ) -> AsyncIterator[ServiceBusAdministrationClient]:
        if _EMULATOR.search(self._connection.string):
            raise Unavailable(
                f"Could not {verb} {queue!r}: the Python SDK cannot reach the Service Bus "
                "emulator's management port. The emulator's queues are in its Config.json."
            )
        self._admin = self._admin or self._build(ServiceBusAdministrationClient, **HTTP_OPTIONS)
        try:
            async with asyncio.timeout(self._deadline):
                yield self._admin
        except ResourceNotFoundError:
            raise Unavailable(f"There is no queue {queue!r}. Create it.") from None
        except Exception as error:
            raise Unavailable(f"Could not {verb} {queue!r}: {failures.explain(error)}.") from None


def _batches(messages: Sequence[Message]) -> Iterator[Batch]:
    batch: list[ServiceBusMessage] = []
    total = 0
    for message in messages:
        converted, size = _convert(message)
        if batch and not fits(len(batch) + 1, total + size):
            yield Batch(batch, total)
            batch, total = [], 0
        batch.append(converted)
        total += size
    if batch:
        yield Batch(batch, total)


def _convert(message: Message) -> tuple[ServiceBusMessage, int]:
    """The SDK's form of a message, and an upper bound on its size in a batch.

    What cannot be encoded fails here, in its own caller, before it can spoil a shared batch.
    """
    properties: dict[Any, Any] = dict(message.properties or {})
    texts = (message.id, message.session, message.correlation_id, message.reply_to)
    try:
        property_sizes = [len(f"{name}{value}".encode()) for name, value in properties.items()]
        size = (
            len(message.body)
            + len((message.content_type or "").encode("ascii"))
            + sum(len(text.encode()) for text in texts if text)
            + sum(property_sizes)
        )
        converted = ServiceBusMessage(
            message.body,
            message_id=message.id,
            session_id=message.session,
            scheduled_enqueue_time_utc=(
                None if message.due is None else datetime.fromtimestamp(message.due, UTC)
            ),
            content_type=message.content_type,
            correlation_id=message.correlation_id,
            reply_to=message.reply_to,
            application_properties=properties or None,
            time_to_live=timedelta(seconds=message.time_to_live) if message.time_to_live else None,
        )
    except (ValueError, OverflowError):
        raise TooLarge(
            "A message does not fit Service Bus: its id and session id may have 128 characters, "
            "its text must be valid Unicode, and its due time must be a date."
        ) from None
    if size > MAX_MESSAGE_BYTES:
        raise TooLarge(f"A message of {size:,} bytes is over the limit of {MAX_MESSAGE_BYTES:,}.")
    check_properties(property_sizes)
    return converted, size + _FRAMING_BYTES + _PROPERTY_FRAMING_BYTES * len(properties)
