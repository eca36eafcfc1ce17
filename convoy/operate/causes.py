"""Holds and to-dos, gathered by their causes."""

from collections import defaultdict
from collections.abc import Iterable

from convoy.operate.groups import group_of, pattern_of
from convoy.operate.results.keys import TodoView
from convoy.operate.results.lists import CauseView, HeldKey


def of_holds(workflow: str, held: Iterable[HeldKey]) -> list[CauseView]:
    groups: dict[tuple[str | None, str], list[HeldKey]] = defaultdict(list)
    for it in held:
        groups[(it.hold.type, it.hold.group) if it.hold else (None, group_of(None))].append(it)
    causes = []
    for (type, group), keys in groups.items():
        first = min(keys, key=lambda it: it.since)
        reason = first.hold.reason if first.hold else ""
        about = workflow, type, None, group, pattern_of(reason), reason, len(keys), first.since
        actions = dict.fromkeys(action for it in keys for action in it.actions)
        causes.append(CauseView(*about, [*actions], []))
    return causes


def of_todos(workflow: str | None, todos: Iterable[TodoView]) -> list[CauseView]:
    groups: dict[tuple[str, str, str], list[TodoView]] = defaultdict(list)
    for it in todos:
        groups[it.type, it.role, it.group].append(it)
    causes = []
    for name, alike in groups.items():
        first = min(alike, key=lambda it: it.opened)
        about = workflow, *name, pattern_of(first.text), first.text, len(alike), first.opened
        actions = dict.fromkeys(action for it in alike for action in it.actions)
        ops = dict.fromkeys(offer.op for it in alike for offer in it.offers)
        causes.append(CauseView(*about, [*actions], [*ops]))
    return causes
