"""The engine's settings, read from the app's."""

import re
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from convoy.core.errors import Misconfigured
from convoy.core.jsontext import show
from convoy.core.keys import MOST_LANES

_QUEUE_NAME = re.compile(r"[A-Za-z0-9]([\w.-]{0,258}[A-Za-z0-9])?", re.ASCII)
_SECRET_NAME = re.compile(
    "key|secret|pass|_pwd|token|credential|connection|webjobsstorage$", re.IGNORECASE
)
_WORD = re.compile(r"[A-Za-z0-9+_~-]{20,}")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{20,}(?==)")
_GENERATED = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)|.*[0-9a-fA-F]{32}")
_URL = re.compile("https?://")
_URL_SECRET = re.compile(r"(?<=://)[^/\s@]+(?=@)|(?<=\w\?)[\w%.-]+=\S+")
_SHORTEST_SECRET = 8
_LONGEST_REASON = 1000


def without_line_ends(settings: Mapping[str, str]) -> dict[str, str]:
    """A value that was read from a file ends in a newline, which is no part of it."""
    return {name: value.rstrip("\r\n") for name, value in settings.items()}


def _secrets_in(name: str, value: str) -> list[str]:
    """The whole value if its name says so, and whatever in it looks like a generated key."""
    value = value.strip()
    words = [*_WORD.findall(value), *_BASE64.findall(value)]
    generated = [word for word in words if _GENERATED.match(word)]
    is_secret = len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name)
    return [value, *generated] if is_secret else generated


class Settings(BaseModel):
    """Each is the app setting `CONVOY_<NAME>`."""

    model_config = ConfigDict(frozen=True, alias_generator=lambda name: f"CONVOY_{name.upper()}")

    pack_size: int = Field(500, ge=1, le=500)
    lanes: int = Field(0, ge=0, le=MOST_LANES)
    reply_queues: str = ""
    report_queue: str | None = None
    retention_days: float | None = Field(None, ge=0, allow_inf_nan=False)

    app: Mapping[str, str] = Field(repr=False)
    """All the app's settings, for its rules."""
    own_queues: frozenset[str]

    @classmethod
    def read(cls, app: Mapping[str, str], own_queues: Collection[str]) -> Self:
        given = {name: value for name, value in without_line_ends(app).items() if value.strip()}
        try:
            settings = cls.model_validate(
                {**given, "CONVOY_APP": given, "CONVOY_OWN_QUEUES": own_queues}
            )
        except ValidationError as error:
            problem = error.errors()[0]
            raise Misconfigured(
                f"{problem['loc'][0]} is {show(problem['input'])}: {problem['msg']}"
            ) from None
        for queue in settings.allowed_replies:
            settings.check_destination(queue, "CONVOY_REPLY_QUEUES")
        if settings.report_queue:
            settings.check_destination(settings.report_queue, "CONVOY_REPORT_QUEUE")
        return settings

    @property
    def retention_seconds(self) -> float | None:
        return self.retention_days and self.retention_days * 24 * 60 * 60

    @property
    def allowed_replies(self) -> list[str]:
        return self.reply_queues.lower().replace(",", " ").split()

    def check_destination(self, queue: str, named_by: str) -> None:
        """Whoever could aim Convoy's messages at its own queues could forge its requests."""
        if not _QUEUE_NAME.fullmatch(queue):
            raise Misconfigured(f"{named_by} names {show(queue)}, which is not a queue's name")
        if queue.lower() in self.own_queues:
            raise Misconfigured(f"{named_by} names {show(queue)}, one of Convoy's own queues")

    def fit_to_keep(self, text: str, *, unforeseen: bool = False) -> str:
        """An error's text without the app's secrets, and short enough to store.

        Nobody chose the words of an `unforeseen` error, and any setting may be a password. So there
        each setting's name stands for its value, which tells an operator as much.
        """
        text = self._without_secrets(text)
        if unforeseen:
            text = self._with_names_for_values(text)
        text = _URL_SECRET.sub("***", text[: 2 * _LONGEST_REASON])
        text = text.encode(errors="backslashreplace").decode()
        return text if len(text) <= _LONGEST_REASON else text[: _LONGEST_REASON - 1] + "…"

    @cached_property
    def _secrets(self) -> list[str]:
        """The longest first, as one may be part of another."""
        found = [it for name, value in self.app.items() for it in _secrets_in(name, value)]
        return sorted(found, key=len, reverse=True)

    def _without_secrets(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text

    @cached_property
    def _names(self) -> dict[str, str]:
        """Each setting's, by how its value reads in a text that has lost its secrets."""
        return {
            rest: name
            for name, given in self.app.items()
            if not _URL.match(value := given.strip())
            for spelling in (value, repr(value)[1:-1])
            if min(len(value), len(rest := self._without_secrets(spelling))) >= _SHORTEST_SECRET
        }

    def _with_names_for_values(self, text: str) -> str:
        def named(found: re.Match[str]) -> str:
            name, runs_on = self._names[found[0]], text[found.end() : found.end() + 1].isalnum()
            return f"${{{name}}}" if runs_on else f"${name}"

        values = sorted((it for it in self._names if it in text), key=len, reverse=True)
        return re.sub("|".join(map(re.escape, values)), named, text) if values else text
