"""What a backup, a restore and a verification say, as they go and when they end."""

from collections.abc import Callable

from msgspec import Struct

from convoy.core.keys import Key, key_of

Progress = Callable[[str, int, int | None], None]
"""Is told what is being done, how much of it is, and how much there is if that is known."""


class Report(Struct, rename="camel"):
    pass


class Flaw(Report):
    partition: str
    reason: str

    def __str__(self) -> str:
        is_plain = self.partition.count(":") == 2
        return f"{(is_plain and key_of(self.partition)) or self.partition}: {self.reason}"


class Saved(Report):
    keys: int = 0
    unreadables: int = 0
    paused: list[str] = []
    damaged: list[Flaw] = []
    """Their rows are in the file as they were found."""
    missed: list[Flaw] = []
    """They are not in the file."""
    outdated: list[Flaw] = []
    """They are in the file as they were before a send that another key's copy may have."""


class Unmatched(Report):
    """A send or a bounce that its receiver's copy has, and its sender's has not."""

    id: str
    op: str
    sender: Key
    receiver: Key
    cause: str | None
    """The sender's transaction that made it."""
    settled: bool
    """It is a bounce whose send was therefore not repeated, so nothing is left to do."""


class Restored(Report):
    backup: Saved
    began: float
    """When the backup did."""
    paused: list[str]
    repeated: int = 0
    """Sends and bounces."""
    unmatched: list[Unmatched] = []


class Verified(Report):
    keys: int = 0
    damaged: list[Flaw] = []
    listed: int = 0
    """Rows that the index lacked."""
    withdrawn: int = 0
    """Rows that it had too many."""
