"""Positions in a key's line: text that sorts in the order of turns.

<sequence>-0                    a numbered transaction
<sequence>-<n>                  an unnumbered one, behind that number
<either>.<ledger place>.<n>     one put back from a dead-letter queue, just behind that position
"""

from convoy.core.storage.entries import padded


def of_number(sequence: int) -> str:
    return behind_number(sequence, 0)


def behind_number(sequence: int, unique: int) -> str:
    return f"{padded(sequence)}-{padded(unique)}"


def put_back(behind: str, place: tuple[int, int], unique: int) -> str:
    """Those put back behind one position sort by their places, which need not differ."""
    return f"{behind.partition('.')[0]}.{place[0]:020d}.{place[1]:06d}.{padded(unique)}"


def number_in(position: str) -> int:
    return int(position.partition("-")[0])
