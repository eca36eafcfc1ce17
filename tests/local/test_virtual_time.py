import asyncio
from datetime import UTC, datetime

import pytest

from convoy.core.errors import Misconfigured
from convoy.local.function import Function
from convoy.local.virtual_time import EPOCH, VirtualLoop, clock
from tests.local.virtual import elapsed, in_virtual_time

YEAR = 365 * 86400


def next_run(schedule):
    return Function("timer", print, {"schedule": schedule}).next_run({}, EPOCH)


def test_time_starts_at_the_epoch_and_jumps_to_each_timer_in_order():
    woken = []

    async def sleeper(seconds):
        await asyncio.sleep(seconds)
        woken.append(clock() - EPOCH)

    async def main():
        await asyncio.gather(sleeper(YEAR), sleeper(0.5), sleeper(60))

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(main())
    assert woken == [0.5, 60, YEAR]


@in_virtual_time
async def test_time_stands_still_while_anything_is_runnable():
    async with asyncio.timeout(0.001):
        for _ in range(1000):
            await asyncio.sleep(0)
    assert elapsed() == 0


@in_virtual_time
async def test_short_sleeps_still_work_after_decades():
    await asyncio.sleep(30 * YEAR)
    for _ in range(1000):
        await asyncio.sleep(0.001)
        await asyncio.sleep(1e-12)
    assert elapsed() - 30 * YEAR == pytest.approx(1, abs=0.001)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("* * * * * *", "2026-01-01 00:00:01"),
        ("0 */15 * * * *", "2026-01-01 00:15:00"),
        ("30 9 * * *", "2026-01-01 09:30:00"),
        ("5/20 0 0 * * *", "2026-01-01 00:00:05"),
        ("0 0 9-17/4,3 * * *", "2026-01-01 03:00:00"),
        ("0 30 9 * Feb Mon-Fri", "2026-02-02 09:30:00"),
        ("0 0 0 13 * Friday", "2026-02-13 00:00:00"),
        ("0 0 0 29 2 *", "2028-02-29 00:00:00"),
    ],
)
def test_a_schedule_gives_its_next_time(expression, expected):
    at = datetime.fromtimestamp(next_run(expression), UTC)
    assert f"{at:%Y-%m-%d %H:%M:%S}" == expected


@pytest.mark.parametrize(
    "expression",
    ["", "* * *", "60 * * * * *", "*/0 * * * * *", "*/ * * * *", "0 0 0 * x *", "0 0 0 30 2 *"],
)
def test_a_bad_schedule_is_refused(expression):
    with pytest.raises(Misconfigured, match="NCRONTAB"):
        next_run(expression)
