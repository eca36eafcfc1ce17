"""Every error that Convoy raises or understands. `convoy.errors` has those that are public."""

import sys
from datetime import datetime, timedelta
from decimal import Decimal
from traceback import walk_tb

_LONGEST_WAIT_SECONDS = 366 * 24 * 60 * 60


class ConvoyError(Exception):
    """The root of Convoy's errors. The text is fit to show and never holds a secret."""


class Reject(ConvoyError):
    """Raised by a rule to refuse a transaction. The key goes on, and a to-do is raised.

    With `todo=False` it is an ordinary no, which is recorded and leaves an operator nothing to do.
    """

    todo = True

    def __init__(self, *reason: object, todo: bool = True) -> None:
        super().__init__(*reason)
        self.todo = todo


class NotYet(ConvoyError):
    """Raised by a rule to be asked again later. It spends no attempt.

    With `after`, which is seconds, a `timedelta` or a moment, it is asked no sooner than that.
    """

    after: float | datetime | None = None

    def __init__(self, *reason: object, after: float | timedelta | datetime | None = None) -> None:
        super().__init__(*reason)
        match after:
            case None:
                pass
            case timedelta():
                self.after = after.total_seconds()
            case datetime() if after.utcoffset() is not None:
                self.after = after
            case int() | float() | Decimal() if after == after:  # which NaN is not
                self.after = float(after)
            case _:
                raise Misconfigured(
                    "NotYet's `after` must be seconds, a timedelta or a datetime with a time zone,"
                    f" not {after!r}"
                )

    def seconds_from(self, now: float) -> float | None:
        """How long to wait, if it says: from nothing to a year."""
        if self.after is None:
            return None
        seconds = self.after.timestamp() - now if isinstance(self.after, datetime) else self.after
        return min(max(seconds, 0), _LONGEST_WAIT_SECONDS)


class Malformed(ConvoyError):
    """Input that cannot be read, or could be read in more than one way."""


class Misconfigured(ConvoyError):
    """A setting, a queue or a workflow definition is wrong. The text names the fix."""


class Hopeless(Misconfigured):
    """A rule is wrong in a way that trying again cannot mend, so its transaction is poison."""


class TooLarge(ConvoyError):
    """A message, row or commit exceeds the service's limits. Trying again cannot help."""


class Interrupted(ConvoyError):
    """The draft cannot finish, through no fault of its input or rules. It is safe to run again."""


class Unavailable(Interrupted):
    """The bus or the store did not confirm a call. The call may have taken effect all the same."""


class Conflict(Interrupted):
    """A row is not as it was read. After a retried call, the other writer may be this one."""


class Overruled(Interrupted):
    """This invocation may have lost its lock, so it must give its message back at once."""


class NewerFormat(Interrupted):
    """A later release of Convoy wrote this row or message, so this one must leave it alone."""


class Damaged(ConvoyError):
    """One of a key's rows is gone from the store, or is not as it was written."""

    def __init__(self, row: str, version: int) -> None:
        super().__init__(f"its row {row} is missing from the table, or is not as it was written")
        self.row = row
        self.version = version


class Unreachable(ConvoyError):
    """An outside HTTP service gave no answer. It may have acted on the request all the same."""


class SteppedBack(NotYet, Unreachable):
    """A call was not made, as its host has stalled and enough calls wait on it already.

    Left to rise, it is a "not yet". To a rule that handles failed calls, it is one more of those.
    """


def described(error: BaseException) -> str:
    """An error's type and text, and the line of the app's own code that it came through last."""
    place = ""
    for frame, line in walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__", "")
        package = module.partition(".")[0]
        library = package in sys.stdlib_module_names or "-packages" in frame.f_code.co_filename
        if package != "convoy" and not library:
            place = f" (in {module}, line {line})"
    return f"{type(error).__name__}: {error}".removesuffix(": ") + place
