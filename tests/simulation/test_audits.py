"""Each check can fail: forge what a sound run has left, and the check that is named objects.

`test_teeth.py` breaks the engine, and so shows only the check that happens to come first.
"""

import re
from dataclasses import replace as changed
from functools import partial

import pytest
from msgspec import Raw
from msgspec.structs import replace

from convoy.core.outgoing.index import IndexRow
from convoy.core.storage.records import Acted, Blocked, Hold, Judged, Sent, Todo, Unsent, Watch
from convoy.local.virtual_time import EPOCH
from convoy.testing import Key
from convoy.testing.simulation import checks
from convoy.testing.simulation.audit import Audit
from convoy.testing.simulation.operators import Asked
from convoy.testing.simulation.producer import opened
from tests.simulation import scenarios
from tests.simulation.order_model import OrderModel

SOON, LATER = EPOCH + 10**7, EPOCH + 10**8
LISTED_LATER = {"due": IndexRow(int(LATER), "any", 1).name}


# Ways to forge. Each gives a function of the run and a monkeypatch.


def records(change):
    def forge(run, monkeypatch):
        read = checks.read_record

        async def forged(*arguments):
            return change(await read(*arguments))

        monkeypatch.setattr(checks, "read_record", forged)

    return forge


def record(**fields):
    return records(lambda it: it._replace(**fields))


def head(**fields):
    return records(lambda it: it._replace(head=replace(it.head, **fields)))


def entries(kind, text, change):
    """Each entry of that kind whose repr has the text gives way to those that `change` lists."""

    def forged(record):
        history = {}
        for number, it in record.history.items():
            stand_ins = change(it) if isinstance(it, kind) and text in repr(it) else [it]
            history |= {number + at / 2: each for at, each in enumerate(stand_ins)}
        return record._replace(history=history)

    return records(forged)


def dropped(kind, text=""):
    return entries(kind, text, lambda it: [])


def doubled(kind, text=""):
    return entries(kind, text, lambda it: [it, it])


def judged(text, outcome):
    return entries(Judged, text, lambda it: [replace(it, outcome=outcome, reason=None)])


def applied_with(**fields):
    def change(it):
        return [replace(it, transaction=replace(it.transaction, **fields))]

    return entries(Judged, "outcome='applied'", change)


def meant(kind, field, value):
    """Operators asked for something else."""

    def forge(run, monkeypatch):
        for asked in run.operators.asked.values():
            if asked.kind == kind and getattr(asked, field):
                monkeypatch.setattr(asked, field, value)

    return forge


def model(**answers):
    def forge(run, monkeypatch):
        for name, answer in answers.items():
            monkeypatch.setattr(OrderModel, name, lambda *arguments, answer=answer: answer)

    return forge


def messages(change):
    def forge(run, monkeypatch):
        monkeypatch.setattr(run, "messages", {q: change(it) for q, it in run.messages.items()})

    return forge


def unaudited(forge):
    """For a check that stands behind `Audit`, which passes over some keys."""

    def alone(run, monkeypatch):
        monkeypatch.setattr(Audit, "check", lambda *arguments: None)
        forge(run, monkeypatch)

    return alone


# Forgeries that are used once


def transactions_in(record):
    return [it.transaction for it in record.history.values() if isinstance(it, Judged)]


def waiting_again(hold, record):
    first = transactions_in(record)[:1]
    return record._replace(head=replace(record.head, hold=hold if first else None), waiting=first)


def a_refused_correction(record):
    history, replaced = {}, set()
    for number, it in record.history.items():
        if isinstance(it, Judged) and it.outcome == "replaced":
            replaced.add(it.transaction.id)
        elif isinstance(it, Judged) and it.transaction.id in replaced:
            history[number] = replace(it, outcome="rejected")
        else:
            history[number] = it
    return record._replace(history=history)


def a_gap_with_nothing_behind_it(record):
    if "endOfSequence" in repr([*map(opened, transactions_in(record))]):
        return record  # there, no gap at all is justified
    hold = Hold("gap", "b", "p", None, "for no reason", EPOCH)
    return record._replace(head=replace(record.head, hold=hold))


def a_revival(record):
    return record._replace(export=record.export | {"applied": ["t1"]})


def an_unheard_request(run, monkeypatch):
    for key in run.ledger.sent:
        monkeypatch.setitem(run.operators.asked, "a clerk", Asked(key, "retry", confirmed=True))


def an_unseen_transaction(run, monkeypatch):
    for key, sent in run.ledger.sent.items():
        if run.records[key].head.erased:
            monkeypatch.setitem(run.ledger.sent, key, [sent[0]._replace(name="new", fields={})])


def an_unseen_key(run, monkeypatch):
    monkeypatch.setitem(run.ledger.sent, Key("orders", "unseen"), [])


def a_deleted_key(run, monkeypatch):
    """The first check saw it, which must not hide that it has gone since."""
    states = run._states

    async def fewer():
        return (await states())[1:]

    monkeypatch.setattr(run, "_states", fewer)


def an_empty_index(run, monkeypatch):
    store = run.engine.backend.store
    read = store.read

    async def keys_only(partition, name):
        return None if partition.startswith("!") else await read(partition, name)

    monkeypatch.setattr(store, "read", keys_only)


def one_more_old_dead_letter(run, monkeypatch):
    monkeypatch.setattr(run.ledger, "old_dead_letters", [*run.ledger.old_dead_letters, "gone"])


def fresh_idempotency_keys(run, monkeypatch):
    for number, made in enumerate(it for calls in run.witness.calls.values() for it in calls):
        monkeypatch.setattr(made, "effect", made.effect._replace(idempotency_key=str(number)))


def sends_that_left(change):
    return entries(Sent, "due=None", change)


FORGERIES = {
    "orders": {
        "nobody asked to skip": meant("skip", "transaction", "another"),
        "nobody asked to replace": meant("replace", "transaction", "another"),
        "nobody asked for this correction": meant("correct", "fields", {"op": "another"}),
        "gave up on sequence .*, meaning 99": meant("skip", "missing", 99),
        "rejection 9999 was resolved twice": meant("dismiss", "entry", 9999),
        "no trace of a clerk's retry": an_unheard_request,
        "request was judged twice": doubled(Acted),
        "which nobody sent": applied_with(fields=Raw(b"{}")),
        "was resent as .*, and did not move": applied_with(sequence=None),
        "was reused, and not refused": judged("with other content", "applied"),
        "has a spent number, and was not refused": judged("or given up on", "applied"),
        "follows the end, and was not refused": judged("follows the end", "applied"),
        "is malformed, and not held": judged("outcome='skipped'", "applied"),
        "was sound, and other content took its place": judged("outcome='applied'", "replaced"),
        "nobody had corrected it": judged("outcome='skipped'", "replaced"),
        "the correction of .* was refused": records(a_refused_correction),
        "was a dead letter, and did not hold its key": dropped(Blocked, "kind='recovered'"),
        "resent vanished": dropped(Judged, "may be a resend"),
        "were not resent so often": doubled(Judged, "may be a resend"),
        "should have waited": model(waits=True),
        "unlike in the model": model(apply=False),
        "rejections stand, with 0 to-dos": record(todos=[]),
        "it is not held, and its line stands": records(partial(waiting_again, None)),
        "nothing in its ledger explains .*poison": records(
            partial(waiting_again, Hold("poison", "b", "p", "t", "for no reason", EPOCH))
        ),
        "nothing in its ledger explains .*gap": records(a_gap_with_nothing_behind_it),
        "has lost its row in the": an_empty_index,
        "is not in the todo index": head(index={}),
        "was due .* ago": head(next_expiry=EPOCH),
        "is listed late": head(next_expiry=SOON, index=LISTED_LATER),
        "no monitor batch looks at": head(live={"": Watch(batch=True)}, index=LISTED_LATER),
        "a to-do for a hold that has ended": records(
            lambda it: it._replace(todos=[*it.todos, Todo("gap", "", "", EPOCH)])
        ),
        "still has unsent messages": head(outbox={"events": Unsent(1)}),
        "was erased$": head(erased=EPOCH),
        "nothing is stored for .*unseen": an_unseen_key,
        "nothing is stored for": a_deleted_key,
        "lacks acks": messages(lambda sent: []),
    },
    "events": {
        "share an id": messages(lambda sent: [*sent, *(it._replace(body=b"0") for it in sent)]),
        "too late": messages(lambda sent: sent[::-1]),
    },
    "erasure": {
        "was erased, and now its export is": unaudited(records(a_revival)),
        "has no trace of 'new'": an_unseen_transaction,
    },
    "subscription": {"of the old dead letters": one_more_old_dead_letter},
    "handler": {"a repeat with a new idempotency key": fresh_idempotency_keys},
    "transferring": {
        "is internal, and was not refused": judged("is internal, so", "applied"),
        "' took effect twice": doubled(Judged, "origin=Origin"),
        "the credit .* took effect twice": unaudited(doubled(Judged, "origin=Origin")),
        "made two sends with the id": sends_that_left(lambda it: [it, it]),
        "the delayed .* never left": sends_that_left(lambda it: []),
        "the delayed .* left early": sends_that_left(lambda it: [replace(it, at=0)]),
        "bounced: ": unaudited(judged("outcome='rejected'", "applied")),
    },
}


@pytest.mark.parametrize("scenario", FORGERIES)
def test_each_forgery_meets_its_objection(scenario):
    unnoticed = dict(FORGERIES[scenario])

    async def try_each(run):
        for objection, forge in [*unnoticed.items()]:
            with pytest.MonkeyPatch.context() as monkeypatch:
                monkeypatch.setattr(run, "records", dict(run.records))
                forge(run, monkeypatch)
                try:
                    await run._check()
                except AssertionError as error:
                    if re.search(objection, str(error)):
                        del unnoticed[objection]

    simulation = changed(getattr(scenarios, scenario), invariants=[try_each])
    for seed in range(100):  # a forgery needs a run that has something for it to work on
        if unnoticed:
            simulation.run(seed)
    assert not unnoticed
