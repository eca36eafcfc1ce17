"""Counts of calls on the modelled cloud. Every scenario also checks its results as it ends."""

from functools import partial
from random import Random

import pytest

from benchmarks import scenarios, sides
from benchmarks.cloud import CALLS, Azure
from benchmarks.parts import concurrency
from benchmarks.parts.textbook import CALLS_BY_DEFAULT
from benchmarks.workloads import WORKLOADS, Shop, bursty
from convoy.local import virtual_time

FREE = Azure()
"""Premium, with SDKs that cost nothing."""
ONCE = 2
"""The rows that are written once in an app's life: its installation's, and the route."""


def backlog(side, transactions):
    return virtual_time.run(scenarios.backlog(side(), FREE, [transactions]))


@pytest.mark.parametrize(("workload", "count"), [("bursty", 2000), ("hot", 5000), ("wide", 1000)])
def test_convoy_keeps_within_its_calls_per_transaction(workload, count):
    record = backlog(sides.convoy, WORKLOADS[workload](count))

    assert record.per_transaction(*CALLS) <= CALLS_BY_DEFAULT[workload]


def test_lanes_carry_a_ledger_message_of_many_keys_in_one_message_each():
    counts = backlog(sides.SIDES[sides.WITH_LANES], WORKLOADS["wide"](500)).counts

    assert counts["receive"] == 1 + 16


def test_concurrency_is_used_in_full_and_never_passed_on_several_instances():
    _, peak = concurrency.capped([*WORKLOADS["wide"](60)], instances=3)

    assert peak == concurrency.CAP


def test_an_order_that_cannot_be_packed_costs_a_write_each_time_and_no_read():
    shop, random = Shop("S"), Random(1)
    orders = [order for _ in range(3) for order in random.sample(range(500), 500)]

    counts = backlog(sides.convoy, map(shop.next_for, orders)).counts

    assert counts["write"] == 1500 + ONCE
    assert counts["read"] < 15  # of the pause switch and the route


def test_a_trickle_takes_convoy_no_more_calls_than_the_textbook():
    ours, theirs = (
        virtual_time.run(scenarios.trickle(side(), FREE, 60)).per_transaction(*CALLS)
        for side in (sides.convoy, sides.textbook)
    )

    assert ours <= theirs == 7


@pytest.mark.parametrize(("side", "sends"), [(sides.textbook, 600), (sides.expert, 2)])
def test_a_baseline_makes_the_calls_that_define_it_and_no_others(side, sends):
    counts = backlog(side, bursty(600)).counts

    assert {call: counts[call] for call in CALLS} == {
        "send": sends,
        "receive": 602,
        "complete": 602,
        "read": 600,
        "write": 600,
    }


@pytest.mark.parametrize("side", [*sides.SIDES.values(), partial(sides.expert, 4)])
def test_every_side_agrees_with_the_model_on_several_instances(side):
    ledgers = [bursty(150, name) for name in "AB"]

    record = virtual_time.run(scenarios.backlog(side(), FREE, ledgers, instances=3))

    assert record.consumed.keys() == record.produced.keys()


def test_a_cold_cache_costs_convoy_a_read_for_each_order():
    counts = virtual_time.run(scenarios.cold_trickle(sides.convoy(), FREE, 30)).counts

    assert counts["write"] == 30 <= counts["read"] < 40


@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_handler_costs_one_table_write_for_each_transaction(workload):
    counts = backlog(sides.handler, WORKLOADS[workload](1200)).counts  # hot outgrows its head row

    assert counts["write"] == 1200 + ONCE
