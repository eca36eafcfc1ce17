"""The errors that an app may raise or catch."""

from convoy.core.errors import (
    ConvoyError,
    Malformed,
    Misconfigured,
    NotYet,
    Reject,
    TooLarge,
    Unavailable,
    Unreachable,
)

__all__ = [
    "ConvoyError", "Malformed", "Misconfigured", "NotYet", "Reject", "TooLarge", "Unavailable",
    "Unreachable",
]  # fmt: skip
