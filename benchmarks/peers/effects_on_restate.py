"""Restate: a call for each pack, and in it a `ctx.run` for each transaction."""

import sys
from pathlib import Path

import uvloop

from benchmarks.peers.job import hand_back
from benchmarks.peers.restate_rig import feed, restate


async def main(folder: Path) -> None:
    async with restate(folder) as call:
        seconds, _ = await feed(call, "post_each", folder)
    hand_back(folder, seconds)


if __name__ == "__main__":
    uvloop.run(main(Path(sys.argv[1])))
