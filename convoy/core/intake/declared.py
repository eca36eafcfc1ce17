"""The rules that an app's sources, workflows and queues must keep among themselves."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from convoy.core.define.workflow import is_fit_name
from convoy.core.errors import Misconfigured
from convoy.core.intake.foreign import ForeignSource
from convoy.core.intake.ledger import LEDGER_QUEUE

_ASIDE = ".convoy"  # no workflow's name has a dot


class Addressing(NamedTuple):
    """How a workflow's keys are found. A handler's `queue` and `key` can change this unawares."""

    queue: str
    """Convoy's own, as the broker names it."""
    ignores_case: bool
    per_customer: bool

    def check_follows(self, deployed: "Addressing", name: str) -> None:
        if self.queue == deployed.queue + _ASIDE or deployed.queue == self.queue + _ASIDE:
            raise Misconfigured(
                f"What {name} now reads would move Convoy's own queue for it from"
                f" {deployed.queue!r} to {self.queue!r}, and mix Convoy's messages with others'."
                " Undo that change, or make it in a handler with a new name."
            )
        if self.ignores_case != deployed.ignores_case:
            raise Misconfigured(
                f"The keys of {name} {'ignore' if deployed.ignores_case else 'keep'} their case."
                " With this change those with capitals would start afresh. Give the handler"
                f" ignore_case={deployed.ignores_case}, or a new name."
            )
        if self.per_customer != deployed.per_customer:
            raise Misconfigured(
                f"The keys of {name} are stored {'with' if deployed.per_customer else 'without'}"
                " their customer. With this change those that have one would start afresh. Give it"
                f" per_customer={deployed.per_customer}, or make the change under a new name."
            )


def check_name(name: str) -> None:
    if not is_fit_name(name):
        raise Misconfigured(
            f"{name!r} cannot name a source: use up to 40 lower-case letters, digits and hyphens,"
            " and not 'ledger'"
        )


def own_queues(
    workflows: Collection[str], sources: Mapping[str, ForeignSource], prefix: str
) -> dict[str, str]:
    """Convoy's own queue for the ledger and for each workflow, without the prefix.

    It has their name, except that of a handler which reads a queue or topic of that very name.
    Raises `Misconfigured` if any other source reads one of these, or two read the same.
    """
    queues = {name: name for name in (LEDGER_QUEUE, *workflows)}
    feeds = {name: source.feed for name, source in sources.items() if source.feed}
    for name, feed in feeds.items():
        if name in queues and feed.entity.lower() == prefix + name:
            queues[name] += _ASIDE
    taken, readers = {prefix + queue: name for name, queue in queues.items()}, dict[str, str]()
    for name, feed in feeds.items():
        if owner := taken.get(feed.entity.lower()):
            raise Misconfigured(
                f"{name} reads {feed.entity!r}, which is Convoy's own queue for {owner}."
                " Give Convoy a `prefix`, which goes before the names of its own queues."
            )
        if (first := readers.setdefault(feed.path.lower(), name)) != name:
            raise Misconfigured(
                f"{first} and {name} both read {feed.path!r}, so each would miss the other's"
                " messages. Read it with one source, or give each a subscription of its own."
            )
    return queues
