"""Spans, metrics and logs. They name keys and ids, and never carry a payload or a reason."""

import asyncio
import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from operator import itemgetter

from opentelemetry import metrics, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from convoy.core.keys import Key
from convoy.core.storage.messages import Transaction
from convoy.core.storage.records import Outcome
from convoy.runtime.logbook import Logbook

log = logging.getLogger("convoy")
_meter = metrics.get_meter("convoy")
_transactions = _meter.create_counter("convoy.transactions", description="By outcome")
_lag = _meter.create_histogram("convoy.lag", "s", "From the ledger queue to taking effect")
dead_letters = _meter.create_counter("convoy.dead_letters", description="Messages drained")
monitor_batches = _meter.create_counter("convoy.monitor_batches", description="Runs completed")
gauges = {
    name: _meter.create_gauge(f"convoy.{name}")
    for name in ("held_keys", "parked", "todos", "unsent_keys")
}

_propagator = TraceContextTextMapPropagator()
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_outcome = itemgetter(1)
_TROUBLE = ("rejected", "retrying", "poison")

_FLUSH_SECONDS = 5  # within the margin between an invocation's deadline and the host's
# An exporter that hangs must not fill the loop's own pool, which looks up addresses.
_flusher = ThreadPoolExecutor(1, thread_name_prefix="convoy-metrics")


async def flush_metrics() -> None:
    """Export them now, if anything exports them. Trouble with that never fails the caller."""
    if flush := getattr(metrics.get_meter_provider(), "force_flush", None):  # only the SDK's has it
        try:
            async with asyncio.timeout(_FLUSH_SECONDS):
                await asyncio.get_running_loop().run_in_executor(_flusher, flush)
        except Exception as error:
            kind = type(error).__name__
            log.warning("Could not export metrics (%s)", kind, extra={"action": "export_failed"})


def traceparent_in(properties: Mapping[str, object]) -> str | None:
    # Microsoft's SDKs also, or only, write the same value under the second name.
    value = properties.get("traceparent") or properties.get("Diagnostic-Id")
    return value if isinstance(value, str) and _TRACEPARENT.fullmatch(value) else None


def span(
    name: str, parent: str | None, key: Key | None = None
) -> AbstractContextManager[str | None]:
    """Gives the `traceparent` for messages sent from within it."""
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return nullcontext(parent)
    return _span(name, parent, key)


@contextmanager
def _span(name: str, parent: str | None, key: Key | None) -> Iterator[str | None]:
    with trace.get_tracer("convoy").start_as_current_span(
        name,
        _propagator.extract({"traceparent": parent}) if parent else None,
        trace.SpanKind.CONSUMER,
        _about(key) if key else None,
    ):
        carrier: dict[str, str] = {}
        _propagator.inject(carrier)
        yield carrier.get("traceparent", parent)


def report(
    key: Key,
    outcomes: Sequence[tuple[Transaction, Outcome]],
    now: float,
    tally: Counter[str],
    logbook: Logbook,
) -> None:
    """Tell of a draft's outcomes, once they are committed. `tally` and `logbook` count them."""
    names: list[str] = [*map(_outcome, outcomes)]
    counts, lag = {name: names.count(name) for name in dict.fromkeys(names)}, None
    if "applied" in counts:
        lag = max(0, now - outcomes[names.index("applied")][0].at)
        _lag.record(lag, {"workflow": key.workflow})
    logbook.count(key.workflow, counts, now, lag)
    for name, count in counts.items():
        tally[name] += count
        _transactions.add(count, {"workflow": key.workflow, "outcome": name})
    current = trace.get_current_span()
    if current.is_recording():
        for transaction, outcome in outcomes:
            current.add_event(outcome, _naming(transaction))
    if log.isEnabledFor(logging.DEBUG) or not counts.keys().isdisjoint(_TROUBLE):
        for transaction, outcome in outcomes:
            extra = {"action": outcome, "convoy.transaction": transaction.id, **_about(key)}
            level = logging.WARNING if outcome in _TROUBLE else logging.DEBUG
            log.log(level, "%s: %r %s", key, transaction.id, outcome, extra=extra)


def _about(key: Key) -> dict[str, str]:
    return {"convoy.workflow": key.workflow, "convoy.key": key.id, "convoy.customer": key.customer}


def _naming(transaction: Transaction) -> dict[str, str]:
    """A send that left late, or shared a message, may not be in its sender's trace."""
    named = {"convoy.transaction": transaction.id}
    if origin := transaction.origin:
        named |= {"convoy.sender": str(origin.key), "convoy.sender_transaction": origin.cause or ""}
    return named
