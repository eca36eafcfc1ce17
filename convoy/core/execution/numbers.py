"""`context.number`, which rises with each transaction of a key.

A call is made before the commit that stores its number, so after a crash the next number may be in
use with nothing to say so. That is harmless while the same transaction goes next, as it gets the
same number. So one that leaves its turn takes its number along, called or not, and one that goes
ahead of the line leaves a number out.
"""

from convoy.core.storage.key_state import KeyState
from convoy.core.storage.records import HELD, Head


def of(head: Head, id: str) -> int:
    """It is kept through attempts, unless another transaction has had a number meanwhile."""
    return head.turn + (head.turn_of != id)


def give(head: Head, id: str) -> None:
    head.turn, head.turn_of = of(head, id), id


def pass_the_line(state: KeyState) -> None:
    if state.count(HELD):
        state.head.turn, state.head.turn_of = state.head.turn + 1, ""
