"""The project's own simulations. `python -m convoy.testing tests.simulation.scenarios` runs all."""

import asyncio
import re
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from unittest.mock import patch

from convoy import Backoff
from convoy.core.execution import draft
from convoy.core.storage import page_cache, tree
from convoy.core.storage.records import Blocked, Judged, Moved, Polled
from convoy.local.virtual_time import EPOCH
from convoy.operate.control import Control
from convoy.testing import Fault, Simulation
from functions.devices import devices as device_workflow
from functions.orders import orders as order_workflow
from tests.simulation import (
    accounts,
    files,
    head_end,
    ledgers,
    order_model,
    postings,
    shop,
    submits,
    tombstones,
    transfers,
    versions,
)


class Cramped(Simulation):
    """Shrinks pages and drafts, so that a dozen transactions spill and take several commits."""

    def run(self, seed):
        page, transactions = (400, 1500)[seed // 3 % 2], 1 + seed % 3
        with (
            patch.multiple(tree, PAGE_BYTES=page, FAN_OUT=3, _PAGES_PER_COMMIT=1 + seed % 5),
            patch.multiple(tree, _OVERFULL_ROOT=4 * page, _OVERFULL_PAGE=10 * page),
            patch.multiple(page_cache, LEAST_BYTES=page, MOST_BYTES=3 * page),
            patch.object(draft, "DRAFT_TRANSACTIONS", transactions),
        ):
            return super().run(seed)


ORDERS = {
    "ledger": ledgers.orders,
    "workflows": [order_workflow],
    "model": order_model.OrderModel,
    "content": order_model.content,
    "correct": ledgers.correct,
}

orders = Simulation(**ORDERS)

impatient = copy(order_workflow)
impatient.retry = Backoff(attempts=3, longest=300)  # runs out of retries while the faults last
cramped = Cramped(**ORDERS | {"workflows": [impatient]})


strict = copy(order_workflow)
strict.on_reject = "hold"
holding = Simulation(**ORDERS | {"workflows": [strict]})


# Events out

EVENTS = {"ORDER_EVENTS_DESTINATION": "order-events"}
STORIES = {
    None: [],
    "open": ["open"],
    "deleted": ["open", "deleted"],
    "awaiting_payment": ["open", "awaiting_payment"],
    "paid": ["open", "awaiting_payment", "paid"],
    "declined": ["open", "awaiting_payment", "declined"],
}


async def take_the_destination_down(run):
    for _ in range(run.random.randint(1, 3)):
        seconds = run.storm.a_while(1500)
        run.storm.outage("order-events", seconds=seconds)
        await asyncio.sleep(seconds + run.storm.a_while(30))


def events_of(run, key):
    about = (key.id, key.customer or None)
    events = [event["data"] for event in run.received["order-events"]]
    return [event for event in events if (event["orderId"], event["customerId"]) == about]


def events_tell_each_orders_story(run):
    for key in run.ledger.sent:
        export, events = run.records[key].export, events_of(run, key)
        assert [event["state"] for event in events] == STORIES[export["state"]], (key, events)
        assert all(event["total"] == export["total"] for event in events[1:]), (key, events)


events = Simulation(
    **ORDERS,
    settings=EVENTS,
    meanwhile=take_the_destination_down,
    invariants=[events_tell_each_orders_story],
)


# Old and new versions side by side

upgrade = Simulation(
    accounts.ledger,
    [accounts.old],
    upgrade=[accounts.new],
    model=accounts.AccountModel,
    content=accounts.content,
)


# Erasure and retention

RETENTION_SECONDS = 432


def orders_with_secrets(random):
    """With one that is sure to finish, as retention spares whatever has a to-do."""
    sound = [{"orderId": "S-1", "id": op, "op": op} for op in ("create", "delete")]
    for number, item in enumerate([*sound, *ledgers.orders(random)]):
        yield type(item)(item, note=f"secret-{number}.") if "orderId" in str(item) else item


async def erase_some(run):
    for key in run.ledger.sent:
        await asyncio.sleep(run.storm.a_while(120))
        if run.random.random() < 0.5:
            await run.operators.erase(key)
    await tombstones.reuse_ids(run, run.random.choice([60, 3 * RETENTION_SECONDS]))


def nothing_erased_is_left_in_the_store(run):
    def secrets(text):
        return set(re.findall(r"secret-\d+\.", str(text)))

    stored = secrets(run.world.database.query("SELECT data FROM rows"))
    for key, sent in run.ledger.sent.items():
        record = run.records[key]
        if record.head.erased:  # what came after the erasure is kept, as rejected
            since = [e for e in record.history.values() if isinstance(e, Judged)]
            left = secrets(sent) & stored - secrets([bytes(e.transaction.fields) for e in since])
            assert not left, f"{key} was erased, and the store still holds {left}"


def retention_erases_finished_orders_and_no_others(run):
    by_hand = {asked.key for asked in run.operators.asked.values() if asked.kind == "erase"}
    for key in run.ledger.sent.keys() - by_hand:
        record, states = run.records[key], [event["state"] for event in events_of(run, key)]
        finished = states[-1:] in (["paid"], ["declined"], ["deleted"])
        if record.head.erased:
            assert finished or not states, f"{key} was erased after {states}"
        elif finished and not record.todos:
            idle = run.world.backend.clock() - max(entry.at for entry in record.history.values())
            assert idle < RETENTION_SECONDS + 40 * 60, f"{key} outlived its retention period"


erasure = Cramped(
    **ORDERS | {"ledger": orders_with_secrets},
    settings=EVENTS | {"CONVOY_RETENTION_DAYS": str(RETENTION_SECONDS / 86400)},
    meanwhile=erase_some,
    invariants=[
        tombstones.a_reused_id_is_kept_after_retention_and_reported_after_an_erasure,
        nothing_erased_is_left_in_the_store,
        retention_erases_finished_orders_and_no_others,
    ],
)


# Pause and resume


async def pause_for_the_payment_services_downtime(run):
    control, clock = Control(run.admin), run.world.backend.clock
    run.pauses = []
    for _ in range(run.random.randint(1, 2)):
        await asyncio.sleep(run.storm.a_while(20))
        await asyncio.sleep((await control.pause("orders")).within_seconds)
        began, seconds = clock(), run.storm.a_while(3600)
        run.storm.outage("http", seconds=seconds)
        await asyncio.sleep(seconds)
        run.pauses.append((began, clock()))
        await control.resume("orders")


def no_rule_runs_and_no_attempt_is_spent_in_a_pause(run):
    for key, record in run.records.items():
        for entry in record.history.values():
            ruled = (
                isinstance(entry, Moved | Polled)
                or (isinstance(entry, Judged) and entry.outcome == "applied")
                or (isinstance(entry, Blocked) and entry.attempts)
            )
            paused = any(began < entry.at < ended for began, ended in run.pauses)
            assert not (ruled and paused), f"{key} was paused, and yet has {entry}"


pause = Simulation(
    **ORDERS,
    # An invocation that stalls or hangs may carry on past the start of a pause.
    faults=set(Fault) - {Fault.SLOW_CALL, Fault.LOST_LOCK, Fault.HANGING_RULE},
    meanwhile=pause_for_the_payment_services_downtime,
    invariants=[no_rule_runs_and_no_attempt_is_spent_in_a_pause],
)


# Devices

devices = Simulation(
    head_end.ledger,
    [device_workflow],
    settings=head_end.SETTINGS,
    meanwhile=head_end.watch_and_operate,
    invariants=[head_end.safety_rules_hold],
)


# Files whose lines have no id

order_files = Cramped(
    **ORDERS | {"ledger": lambda random: (), "correct": files.correct},
    meanwhile=partial(files.run_files, files.order, files.HABITS),
    invariants=[files.each_meant_line_had_one_turn],
)
device_files = Simulation(
    lambda random: (),
    [device_workflow],
    settings=head_end.SETTINGS,
    meanwhile=partial(files.run_files, files.meter, files.HABITS),
    invariants=[files.each_meant_line_had_one_turn],
)


# Senders that have versions

versioned = Cramped(workflows=[versions.workflow], **versions.SENDERS)
versioned_handler = Simulation(workflows=[versions.handler], **versions.SENDERS)


# Effects

EFFECTS = {
    "ledger": postings.ledger,
    "correct": ledgers.correct,
    "http": postings.Erp,
    "invariants": [postings.each_booking_has_one_key_of_its_own],
}


def no_effect_starts_in_a_pause(run):
    for calls in run.witness.calls.values():
        for made in calls:
            paused = any(began < EPOCH + made.second < ended for began, ended in run.pauses)
            assert not paused, f"{made} started in a pause"


async def pause_and_crash_in_catching_up(run):
    """Most calls wait for the pause to end, so the storm must outlast it."""
    await pause.meanwhile(run)
    run.storm.crash_at_next("commit", skip=run.random.randrange(4))
    await asyncio.sleep(120)


def postings_with_a_sound_key(random):
    """Retention spares whatever has a to-do, as most of the others come to have."""
    for number in range(3):
        yield {"orderId": "S-1", "id": f"s{number}", "op": "add", "amount": 30 * (number + 1)}
    yield from postings.ledger(random)


handler = Simulation(postings.ledger, [postings.one_call], correct=ledgers.correct)
threaded_handler = replace(handler, workflows=[postings.in_a_thread])
stepping_handler = Simulation(**EFFECTS, workflows=[postings.with_steps])
paused_handler = replace(
    handler,
    faults=pause.faults,
    meanwhile=pause_and_crash_in_catching_up,
    invariants=[*pause.invariants, no_effect_starts_in_a_pause],
)
trimmed_handler = Cramped(
    **EFFECTS | {"ledger": postings_with_a_sound_key},
    workflows=[postings.with_steps],
    settings={"CONVOY_RETENTION_DAYS": str(RETENTION_SECONDS / 86400)},
)


async def take_the_erp_down(run):
    """For long enough that deadlines pass and orders lapse behind effects that have begun."""
    await asyncio.sleep(run.random.choice([0, 0, 3]))
    run.storm.outage("http", seconds=run.random.choice([0, 100, 200]))


def postings_with_a_deadline(random):
    due = datetime.fromtimestamp(EPOCH + 30, UTC).isoformat()
    yield {"orderId": "D-1", "id": "d0", "op": "create"}
    yield {"orderId": "D-1", "id": "d1", "op": "add", "amount": 70, "receiveBy": due}
    yield from postings.ledger(random)


MIXED = EFFECTS | {
    "ledger": postings_with_a_deadline,
    "workflows": [postings.mixed],
    "meanwhile": take_the_erp_down,
}
mixed_ops = Simulation(**MIXED)
cramped_ops = Cramped(**MIXED)


# Sources

SHOP = {
    "ledger": shop.events,
    "source": "shop",
    "model": order_model.OrderModel,
    "content": order_model.content,
    "correct": ledgers.correct,
}
PLAIN_QUEUE = {"queue": "shop-events", "sessions": False}
SUBSCRIPTION = {"topic": "shop-events", "subscription": "convoy"}

sessionless = Simulation(**SHOP, workflows=[shop.selling(**PLAIN_QUEUE)])
crowded_sessionless = replace(sessionless, settings=shop.AT_ONCE)
mended_source = replace(sessionless, upgrade=[shop.selling(**PLAIN_QUEUE, mended=True)])
long_outage = replace(sessionless, meanwhile=shop.outlast_the_delivery_limit)
subscription = Simulation(**SHOP, workflows=[shop.selling(**SUBSCRIPTION)])

BOOKINGS = EFFECTS | {"ledger": shop.bookings, "source": "orders"}
BY_PATHS = {"key": "about.account", "id": "about.ref", "sessions": False}

queue_handler = Simulation(**BOOKINGS, workflows=[shop.posting_to_the_erp(queue="orders")])
long_outage_of_sessions = replace(queue_handler, meanwhile=shop.outlast_the_delivery_limit)
sessionless_handler = Simulation(
    **BOOKINGS,
    workflows=[shop.posting_to_the_erp(**SUBSCRIPTION, **BY_PATHS)],
    settings=shop.AT_ONCE,
)


# Sends

transferring = Simulation(
    transfers.ledger,
    [transfers.app],
    model={"wallets": transfers.Purse, "banks": transfers.Purse},
    correct=transfers.correct,
    meanwhile=submits.submit_at_random,
    invariants=[
        transfers.money_is_conserved_and_no_balance_is_below_zero,
        submits.each_answer_is_borne_out_by_the_history,
        submits.a_submit_stands_behind_one_that_had_returned,
    ],
)
transferring_and_erasing = replace(transferring, meanwhile=transfers.erase_a_wallet, invariants=[])
