"""Web requests that submit to the wallets during the storm, and what they are told."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from itertools import permutations
from weakref import WeakKeyDictionary

from convoy import Outcome
from convoy.core.storage.records import Judged
from convoy.errors import Unavailable
from convoy.testing import Key
from convoy.testing.simulation.producer import opened
from tests.simulation.transfers import WALLETS

calls_of = WeakKeyDictionary()


@dataclass
class Call:
    fields: dict
    began: float
    ended: float | None = None
    outcome: Outcome | None = None
    """None if its instance died, or its send was not confirmed."""

    @property
    def key(self):
        return Key("wallets", self.fields["walletId"])


async def submit_at_random(run):
    """Some are repeated, as by a client that retries, and some reuse an id."""
    random, clock = run.random, run.storm.clock
    calls = calls_of[run] = []

    async def request(instance, call, wait):
        client = instance.app.convoy.admin(instance.host.backend).client
        with suppress(Unavailable):
            call.outcome, call.ended = await client.submit(call.fields, wait), clock()

    for number in range(random.randint(2, 10)):
        await asyncio.sleep(run.storm.a_while(60))
        if calls and random.random() < 0.5:
            fields = random.choice(calls).fields | random.choice([{}, {}, {"amount": 80 + number}])
        else:
            op = random.choice(["deposit", "withdraw", "transfer"])
            fields = {"id": f"s{number}", "walletId": random.choice(WALLETS[:2]), "op": op}
            fields |= {"to": random.choice([*WALLETS, "nobody"]), "amount": random.randint(10, 70)}
        calls.append(Call(fields, clock()))
        instance = random.choice(run.instances)
        instance.spawn(request(instance, calls[-1], random.choice([0, 2, 10])))


def _judged(run, call):
    """By number, the history's entries about its id and content."""
    return {
        number: entry
        for number, entry in run.records[call.key].history.items()
        if isinstance(entry, Judged)
        and entry.transaction.id.partition("~")[0] == call.fields["id"]
        and all(opened(entry.transaction)[1][it] == call.fields[it] for it in ("op", "amount"))
    }


def each_answer_is_borne_out_by_the_history(run):
    for call in calls_of[run]:
        if call.outcome is None:
            continue
        status, judged = call.outcome.status, _judged(run, call)
        assert judged, f"there is no trace of {call}"
        by_then = [it for it in judged.values() if it.at <= call.ended]
        outcomes = [it.outcome for it in by_then]
        if status == "corrected":
            corrections = run.records[call.key].history.values()
            is_true = "replaced" in outcomes or any(
                isinstance(it, Judged) and it.supersedes in judged for it in corrections
            )
        elif status == "rejected":
            is_true = any(
                (it.outcome, it.reason) == (status, call.outcome.reason) for it in by_then
            )
        else:
            is_true = status == "pending" or status in outcomes
        assert is_true, f"{call} was answered wrongly, as the history has {outcomes}"
        own_id = [it.transaction.id == call.fields["id"] for it in by_then if it.outcome == status]
        if (status, call.fields["op"]) == ("applied", "deposit") and all(own_id):
            assert call.outcome.response == {"paid": call.fields["amount"]}, call


def a_submit_stands_behind_one_that_had_returned(run):
    """Of those that were made just once, and were never dead letters."""
    ids = [call.fields["id"] for call in calls_of[run]]
    calls = [
        call
        for call, id in zip(calls_of[run], ids, strict=True)
        if call.outcome and ids.count(id) == 1 and (call.key, id) not in run.storm.dead_lettered
    ]
    for first, then in permutations(calls, 2):
        if first.key == then.key and first.ended < then.began:
            assert min(_judged(run, first)) < min(_judged(run, then)), f"{then} passed {first}"
