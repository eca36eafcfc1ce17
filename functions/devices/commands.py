"""The six commands, and which head-ends can carry them out."""

from typing import Final, Literal, NamedTuple

CommandName = Literal[
    "commission",
    "decommission",
    "remoteConnect",
    "remoteDisconnect",
    "onDemandRead",
    "deviceStatusCheck",
]
CONNECT: Final = "remoteConnect"
DISCONNECT: Final = "remoteDisconnect"
Exchange = Literal["command", "result"]
Switch = Literal["commissioned", "connected"]
Fact = Literal["commissioned", "connected", "reading"]


class Kind(NamedTuple):
    """What one of the commands needs and does."""

    commissioned: bool | None
    """What a device must be to be eligible. None means either."""
    switch: Switch | None = None
    """What it sets, and `to` which position."""
    to: bool = False
    reports: tuple[Fact, ...] = ()
    """What its last answer must hold."""
    exchanges: tuple[Exchange, ...] = ("command",)

    def opposes(self, other: "Kind") -> bool:
        return self.switch == other.switch and self.to != other.to


# A connect is eligible even where the record says "connected": after a disconnect with an unknown
# outcome the record may be wrong, and it must not keep anyone in the dark.
COMMANDS: dict[CommandName, Kind] = {
    "commission": Kind(commissioned=False, switch="commissioned", to=True),
    "decommission": Kind(commissioned=True, switch="commissioned", to=False),
    "remoteConnect": Kind(commissioned=True, switch="connected", to=True),
    "remoteDisconnect": Kind(commissioned=True, switch="connected", to=False),
    "onDemandRead": Kind(True, reports=("reading",), exchanges=("command", "result")),
    "deviceStatusCheck": Kind(commissioned=None, reports=("commissioned", "connected")),
}

LIMITED_HEAD_ENDS: dict[str, set[CommandName]] = {
    "read-only": {"onDemandRead", "deviceStatusCheck"},
}
"""A head-end that is not listed supports all six."""


def supports(head_end: str, command: CommandName) -> bool:
    return command in LIMITED_HEAD_ENDS.get(head_end.lower(), COMMANDS)
