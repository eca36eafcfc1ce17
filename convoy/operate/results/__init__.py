"""What operations return. `to_json` writes any of it, and the OpenAPI document describes it.

This is what they share. The rest is in a module for each subject.
"""

from datetime import UTC, datetime
from typing import Generic, Self, TypeVar

from msgspec import Struct

from convoy.core import jsontext
from convoy.core.keys import Key

_T = TypeVar("_T")
to_json = jsontext.encode_for_clients


def moment(time: float) -> datetime:
    return datetime.fromtimestamp(time, UTC)


class Result(Struct, frozen=True, rename="camel"):
    pass


class Page(Result, Generic[_T], frozen=True):
    """Pass `cursor` back for more. A page may be short, or empty, and still not be the last."""

    items: list[_T]
    cursor: str | None


class KeyName(Result, frozen=True):
    workflow: str
    id: str
    customer: str | None

    @classmethod
    def of(cls, key: Key) -> Self:
        return cls(key.workflow, key.id, key.customer or None)

    @property
    def key(self) -> Key:
        return Key(self.workflow, self.id, self.customer or "")


class Count(Result, frozen=True):
    """Of one stretch of a list. Pass `cursor` back for the next, and add them up."""

    count: int
    cursor: str | None


class Problem(Result, frozen=True):
    """An error, as the HTTP API reports it. `detail` names the cause."""

    status: int
    title: str
    detail: str


class Caller(Result, frozen=True):
    """`name` is null unless App Service authentication has signed somebody in."""

    name: str | None
