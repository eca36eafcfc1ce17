"""The name of every entry in a key's two trees. These are part of the stored format.

    ids        t/<id>                    Seen: a transaction's id, and what it stands for
               f/<fingerprint>/<id>      another content, message or number that came under that id
               a/<id>, n/<id>            Seen: an operator's action, a notice
    payloads   c/<id>                    Laps of the chain of sends that began with that one
               d/<cause>                 Todo
               e/<kind>/<id>             Snapshot of an entity
               h/<number>                Entry of the history, or several that have Applied
               l/<time>/<number>         Send that is delayed
               m/<name>                  whatever a rule remembered
               o/<queue>|<number>        Outgoing message
               q/<subqueue>/<position>   Queued transaction
               r/<id>                    what a rule answered to a submit
               s/<id>                    Journal of a transaction's effects
               w/<time>/<position>       when a waiting transaction's window began
               x/<time>/<position>       a waiting transaction's deadline

Trees sort by name, so each kind of entry is a range, and numbers in names have one width.
"""

from typing import Final

from convoy.core.storage.records import HELD

TRANSACTIONS: Final = "t/"
CONTENTS: Final = "f/"
TODOS: Final = "d/"
ENTITIES: Final = "e/"
HISTORY: Final = "h/"
DELAYED: Final = "l/"
OUTGOING: Final = "o/"
QUEUED: Final = "q/"
JOURNALS: Final = "s/"
WINDOWS: Final = "w/"
DEADLINES: Final = "x/"
_DIGITS: Final = 12


def padded(number: int) -> str:
    return str(number).zfill(_DIGITS)


def end_of(prefix: str) -> str:
    """The lowest name after all those that start with `prefix`."""
    return prefix[:-1] + chr(ord(prefix[-1]) + 1)


def just_after(name: str) -> str:
    return name + "\0"


# Ids


def transaction(id: str) -> str:
    return TRANSACTIONS + id


def transactions(ids: list[str]) -> list[str]:
    return [TRANSACTIONS + id for id in ids]


def content(id: str, fingerprint: str) -> str:
    return f"{CONTENTS}{fingerprint}/{id}"


def action(id: str) -> str:
    return f"a/{id}"


def notice(id: str) -> str:
    return f"n/{id}"


# Payloads


def entity(kind: str, id: str = "") -> str:
    """Without an id, what the names of all that kind's entities start with."""
    return f"{ENTITIES}{kind}/{id}"


def kind_and_id(entity: str) -> tuple[str, str]:
    _, kind, id = entity.split("/", 2)
    return kind, id


def history(number: int) -> str:
    return HISTORY + str(number).zfill(_DIGITS)


def number_of(history: str) -> int:
    return int(history.removeprefix(HISTORY))


def memory(name: str) -> str:
    return f"m/{name}"


def outgoing(queue: str, number: int | None = None) -> str:
    return f"{OUTGOING}{queue}|{'' if number is None else padded(number)}"


def queued(subqueue: str, position: str = "") -> str:
    return f"{QUEUED}{subqueue}/{position}"


def position_in_line(name: str) -> str | None:
    """None unless the entry is a transaction that waits its turn."""
    return name.removeprefix(queued(HELD)) if name.startswith(queued(HELD)) else None


def response(id: str) -> str:
    return f"r/{id}"


def journal(id: str) -> str:
    return JOURNALS + id


def deadline(time: float, position: str) -> str:
    return f"{DEADLINES}{max(time, 0):020.6f}/{position}"


def window(time: float, position: str) -> str:
    return f"{WINDOWS}{time:020.6f}/{position}"


def delayed(time: float, number: int) -> str:
    return f"{DELAYED}{time:020.6f}/{padded(number)}"


def time_in(timed: str) -> float:
    return float(timed.split("/", 2)[1])


def chain(root: str) -> str:
    return f"c/{root}"


def position_of(timed: str) -> str:
    """In the name of a deadline or a window."""
    return timed.split("/", 2)[2]


class Cause:
    """What a to-do is about. A key has one to-do for each, and operators quote it to close one."""

    HOLD: Final = "hold"
    DAMAGE: Final = "damage"
    DROPPED: Final = "dropped"
    LOST_SENDS: Final = "lost-sends"
    REPLY: Final = "reply"
    VERSION: Final = "version"
    RULES: Final = "rule/"

    @staticmethod
    def rejection(position: str) -> str:
        return f"rejected/{position}"

    @staticmethod
    def unsent(queue: str = "") -> str:
        return f"unsent/{queue}"

    @staticmethod
    def monitor(entity: str) -> str:
        return f"monitor/{entity}"

    @staticmethod
    def rule(entity: str, type: str = "") -> str:
        # The length keeps the to-dos of the entity `a` apart from those of `a/b`.
        return f"{Cause.RULES}{len(kind_and_id(entity)[1])}/{entity}/{type}"

    @staticmethod
    def entity_of(cause: str) -> str | None:
        """The entity that a to-do is about, if its rules raised it or keep failing."""
        if cause.startswith(Cause.monitor("")):
            return cause.removeprefix(Cause.monitor(""))
        if not cause.startswith(Cause.RULES):
            return None
        _, length, name = cause.split("/", 2)
        kind, rest = kind_and_id(name)
        return entity(kind, rest[: int(length)])
