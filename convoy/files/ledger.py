"""Reading a ledger file as a stream: JSON Lines, or any run of JSON documents."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from convoy.core import jsontext
from convoy.core.errors import Malformed
from convoy.core.intake.envelopes import ShapeOf, entries
from convoy.core.jsontext import show

MAX_DOCUMENT = 32_000_000
"""Characters in one transaction or envelope. An array is read item by item, and has no limit."""

_CHUNK = 1024 * 1024
_LOOKAHEAD = 64 * 1024  # so that only an unusually long document meets the end of the buffer
_LONGEST_TOKEN = 12  # what a cut can leave of `-Infinity` or of an escaped surrogate pair
_BLOCK = 32 * 1024
_LINES = re.compile(r"\r?\n(\{.*)\n", re.DOTALL)
_BLANK = re.compile("[ \t\r\n\ufeff]*")  # files that were joined keep their byte-order marks


class LedgerFile:
    """Iterate over it for its transactions. Raises `Malformed`, which `place` locates."""

    def __init__(
        self, stream: BinaryIO, shape_of: ShapeOf | None = None, *, opens_envelopes: bool = True
    ) -> None:
        self._shape_of = shape_of
        self._opens_envelopes = opens_envelopes
        self._stream = stream
        self._start = stream.read(4)
        self._decoder = codecs.getincrementaldecoder(json.detect_encoding(self._start))()
        self._ended = False
        self._text = ""
        self._at = 0
        self._mark = 0
        self._origin = (1, 1)
        self._unsound = 0
        """How many more documents are read one by one, as their block had a flaw."""

    def __iter__(self) -> Iterator[Any]:
        while character := self._peek():
            if character == "[":
                yield from self._items()
            elif not self._opens_envelopes:
                yield self._value()
            else:
                yield from entries(self._value(), self._shape_of)
                yield from self._next_lines()

    @property
    def place(self) -> str:
        """Where the fault is, or else where the latest transaction or its envelope starts."""
        return "line {}, column {}".format(*self._locate(self._mark))

    def _next_lines(self) -> Iterator[Any]:
        """Objects that follow one to a line, a block at a time. This is only for speed."""
        self._unsound -= 1
        text = self._text
        while self._unsound < 0 and (found := _LINES.match(text, self._at, self._at + _BLOCK)):
            lines = (block := found[1]).split("\n")
            values = jsontext.parse_if_sound(block.encode(errors="surrogatepass").split(b"\n"))
            if values is None or block.count("\n{") < len(lines) - 1:
                self._unsound = len(lines)  # `_value` reads them, or says what is wrong
                return
            self._at, may_have_envelopes = found.start(1) - 1, "[" in block
            for line, value in zip(lines, values, strict=True):
                self._mark = self._at + 1
                self._at = self._mark + len(line)
                if may_have_envelopes:
                    yield from entries(value, self._shape_of)
                else:
                    yield value

    def _items(self) -> Iterator[Any]:
        self._at += 1
        more = self._peek() != "]"
        while more:
            yield self._value()
            if more := self._peek() == ",":
                self._at += 1
                self._peek()
        if self._peek() != "]":
            raise self._not_json("expecting ',' or ']'")
        self._at += 1

    def _peek(self) -> str:
        """Move to the next character that is not blank, and return it; "" at the end."""
        while True:
            blank = _BLANK.match(self._text, self._at)
            assert blank is not None
            self._at = self._mark = blank.end()
            if self._ended or len(self._text) - self._at >= _LOOKAHEAD:
                return self._text[self._at : self._at + 1]
            self._read()

    def _value(self) -> Any:
        while True:
            try:
                value, end = jsontext.decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                end = len(self._text) if error.msg.startswith("Unterminated") else error.pos
                if not self._may_be_cut(end):
                    self._mark = error.pos
                    raise self._not_json(error.msg.removesuffix(" at"), self._began()) from None
            except (ArithmeticError, RecursionError) as error:
                raise Malformed(jsontext.explain(error)) from None
            else:
                if not self._may_be_cut(end):
                    self._at = end
                    return value
            self._read_on()

    def _not_json(self, cause: str, more: str = "") -> Malformed:
        found = self._text[self._mark : self._mark + 20].partition("\n")[0]
        where = show(found) if self._mark < len(self._text) else "the end of the file"
        return Malformed(f"not JSON: {cause[0].lower()}{cause[1:]} at {where}{more}")

    def _began(self) -> str:
        """A line that was cut short is only found out on the next."""
        line = self._locate(self._at)[0]
        is_next_object = self._text.startswith("\n{", self._mark - 1) and self._mark > self._at
        return f"; the object that starts on line {line} may be cut short" if is_next_object else ""

    def _may_be_cut(self, end: int) -> bool:
        if end - self._at > MAX_DOCUMENT:
            raise Malformed(
                f"this JSON document is over {MAX_DOCUMENT:,} characters;"
                " write its transactions as JSON Lines or as an array"
            )
        return not self._ended and end + _LONGEST_TOKEN > len(self._text)

    def _read_on(self) -> None:
        """Buffer four times as much, so that a long document is parsed only a few times."""
        held = len(self._text) - self._at
        self._read(max(_CHUNK, min(3 * held, MAX_DOCUMENT + _CHUNK - held)))

    def _read(self, size: int = _CHUNK) -> None:
        self._origin = self._locate(self._at)
        self._text, self._at, self._mark = self._text[self._at :], 0, 0
        data, self._start = self._start + self._stream.read(size), b""
        self._ended = not data
        try:
            self._text += self._decoder.decode(data, self._ended)
        except UnicodeDecodeError as error:
            self._text += error.object[: error.start].decode(error.encoding)
            self._mark = len(self._text)
            raise Malformed(
                f"not JSON: the text is not valid {error.encoding.upper()}; save it as UTF-8"
            ) from None

    def _locate(self, index: int) -> tuple[int, int]:
        line, column = self._origin
        if breaks := self._text.count("\n", 0, index):
            return line + breaks, index - self._text.rindex("\n", 0, index)
        return line, column + index
