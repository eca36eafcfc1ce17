"""One key in full, as `convoy show` prints it."""

from collections.abc import Sequence
from functools import partial

from convoy.core.keys import Key
from convoy.core.storage.entries import Cause
from convoy.core.storage.records import HELD, LATE, REJECTED
from convoy.operate.cli.output import brief, counted, say, stdout, table, when
from convoy.operate.cli.site import Site
from convoy.operate.cli.summary import print_hold, rejection_steps
from convoy.operate.paging import total
from convoy.operate.results.keys import Event, KeyDetail, ParkedView

PARKED = ("ID", "OP", "SEQUENCE", "RECEIVED", "REASON")


def parked_row(parked: ParkedView) -> Sequence[object]:
    it = parked.transaction
    return it.id, it.op, it.sequence, it.received_at, parked.reason


async def print_key(site: Site, detail: KeyDetail) -> None:
    await _print_standing(site, detail)
    _print_parked(site, detail)
    _print_contents(detail)
    _print_todos(site, detail)
    await _print_entities(site, detail)


async def print_history(site: Site, key: Key, events: list[Event], *, is_all: bool) -> None:
    _section("History", ("TIME", "EVENT", "ABOUT", "OUTCOME", "DETAIL"), [*map(_event, events)])
    if events and not is_all:
        stdout().flush()
        count = await total(partial(site.operations.keys.count_history, key, fold=True))
        say(f"These are the latest {len(events):,} of {count:,}. --history N shows more.")


async def _print_standing(site: Site, detail: KeyDetail) -> None:
    key = detail.key.key
    has_state = detail.erased or site.admin.workflows[key.workflow].lifecycles
    state = f"{detail.state or 'not created'}, " if has_state else ""
    say(f"{key}: {state}{counted(detail.transactions, 'transaction')}")
    if summary := detail.summary:
        say(brief(summary))
    window = detail.window
    if window and window.last:
        say(f"It has reached {window.field} {window.last}, with {window.last_transaction_id!r}.")
    if detail.hold or HELD in detail.subqueues:
        say()
        say("In its window" if window and window.reason and not detail.hold else "Held")
        await print_hold(site, key)
    if detail.blocking:
        say(f"  It reads: {bytes(detail.blocking.fields).decode()}")


def _print_parked(site: Site, detail: KeyDetail) -> None:
    key, window = detail.key.key, detail.window
    for title, name, page in (
        ("Waiting", HELD, detail.waiting),
        ("Rejected", REJECTED, detail.rejected),
    ):
        count = detail.subqueues[name] if page.cursor else 0
        _section(title, PARKED, [*map(parked_row, page.items)], count)
    for rejected in detail.rejected.items[:1]:
        for step in rejection_steps(site, key, rejected.transaction.id):
            say(f"  {step}")
    if window and any((it.reason or "").startswith(LATE) for it in detail.rejected.items):
        undo = site.command("rewind", window.last_transaction_id or "ID", key=key)
        say(f"  If that {window.field} is wild: {undo}")


def _print_contents(detail: KeyDetail) -> None:
    for it in detail.summary.tables if detail.summary else ():
        title = f"{it.title}, the first {len(it.rows)}" if it.total is None else it.title
        _section(title, [name.upper() for name in it.columns], it.rows, it.total or 0)
    steps = [
        (it.name, "done" if it.done else "started", bytes(it.result).decode())
        for it in detail.steps
    ]
    _section("Steps", ("NAME", "STATE", "RESULT"), steps)
    sends = detail.sends.items if detail.sends else []
    rows = [(it.to.key, it.transaction.op, it.due) for it in sends]
    _section("Sends", ("TO", "OP", "DUE"), rows, detail.waiting_sends)
    _section("Subqueues", ("NAME", "COUNT"), [*detail.subqueues.items()])
    _section("Not yet sent", ("QUEUE", "MESSAGES"), [*detail.unsent.items()])


def _print_todos(site: Site, detail: KeyDetail) -> None:
    key, todos = detail.key.key, detail.todos.items
    rows = [(it.type, it.role, it.text) for it in todos]
    _section("To-dos", ("TYPE", "ROLE", "TO DO"), rows, detail.open_todos)
    for todo in todos:
        for offer in todo.offers:
            fields = (f"{name}={value}" for name, value in offer.fields.items())
            say(f"  {site.command('apply', offer.op, *fields, key=key)}")
        if todo.closable:
            say(f"  {site.command('close', todo.cause, key=key)}")
        elif todo.cause.startswith(Cause.RULES):
            ops = ", ".join(op.name for op in detail.operator_ops)
            way = f" The operator ops, below, are: {ops}." if ops else ""
            say(f"  {todo.type!r} stays open until its state ends.{way}")


async def _print_entities(site: Site, detail: KeyDetail) -> None:
    key = detail.key.key
    _section(
        "Entities",
        ("KIND", "ID", "STATE", "NEXT CHECK", "FIELDS"),
        [(e.kind, e.id, e.state, e.next_check, bytes(e.fields).decode()) for e in detail.entities],
        await total(partial(site.operations.keys.count_entities, key)),
    )
    _section(
        f"Operator ops: {site.command('apply', 'OP', 'FIELD=VALUE', key=key)}",
        ("OP", "FIELDS", "DOES"),
        [
            (op.name, ", ".join(op.schema["properties"]), op.description.partition("\n")[0])
            for op in detail.operator_ops
        ],
    )


def _section(
    title: str, headings: Sequence[str], rows: Sequence[Sequence[object]], count: int = 0
) -> None:
    """`count` is how many there are, if these may not be all."""
    if rows:
        say()
        say(f"{title}, {len(rows):,} of {count:,}" if count > len(rows) else title)
        table(headings, rows, indent="  ")


def _event(it: Event) -> Sequence[object]:
    kind = it.transaction.op if it.transaction else it.entity
    about = [kind, it.subject, it.by and f"by {it.by}"]
    detail = it.detail or (it.transaction and bytes(it.transaction.fields).decode())
    if it.type == "transaction" and it.transaction and (sender := it.transaction.sender):
        about.append(
            f"({'a send' if sender.refusal is None else 'a bounce'} from {sender.key.key})"
        )
    if it.until:
        detail = f"{it.repeats:,} times, since {when(it.until)}"
    return it.at, it.type, " ".join(filter(None, about)), it.outcome, detail
