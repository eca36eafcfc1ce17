"""Which reasons have one cause: those that read the same, but for their ids, names and figures."""

import re
from functools import lru_cache

from convoy.core.keys import digest

_PARTICULARS = re.compile(
    r"""
    (?P<telling> (?:HTTP|answered|status)\ [1-5]\d\d\b | KeyError:\ '\D+?' | line\ \d+\) )
    | (?<!\w) b? (?: '(?:[^'\\]|\\.)*(?:'|$) | "(?:[^"\\]|\\.)*(?:"|$) )  # quoted, or cut short
    | (?P<word> \w+ (?:[-.,:+@]\w+)* )
    """,
    re.VERBOSE,
)
_DIGIT = re.compile(r"\d|@")
# A hold or a rejection is in one group with its to-do, which begins with one of these.
_LEAD = re.compile(r"(… blocks the key|The key waits|… was rejected): ")


@lru_cache(maxsize=2**15)
def pattern_of(reason: str) -> str:
    pattern = _PARTICULARS.sub(_blanked, reason)
    return pattern[lead.end() :] if (lead := _LEAD.match(pattern)) else pattern


def _blanked(found: re.Match[str]) -> str:
    stays = found["telling"] or (found["word"] and not _DIGIT.search(found[0]))
    return found[0] if stays else "…"


def group_of(reason: str | None) -> str:
    """A name for the pattern that is fit for an address or a command line."""
    return digest(pattern_of(reason or "").encode(), 5)
