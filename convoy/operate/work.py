"""The work that was done: each workflow's and each source's outcomes and lag, over time."""

from typing import Literal, NamedTuple

from convoy.core.intake.ledger import LEDGER_QUEUE
from convoy.operate.results import moment
from convoy.operate.results.status import Series, Work
from convoy.runtime.admin import Admin
from convoy.runtime.logbook import Minute, source_name

Span = Literal["hour", "day"]

# A transaction that joins a line is counted when it has had its turn.
_SHOWN_AS = {
    **{"parked": "applied", "dropped": "duplicate", "retrying": "failed", "poison": "failed"},
    **{"waiting": None, "replaced": None, "tested": None},
}


class _Periods(NamedTuple):
    """In minutes since the epoch."""

    first: int
    length: int
    number: int


async def work_done(admin: Admin, span: Span) -> Work:
    length, number = (1, 60) if span == "hour" else (30, 48)
    periods = _Periods((int(admin.clock()) // 60 // length - number + 1) * length, length, number)
    hours = await admin.logbook.read()

    def series(name: str, kind: str, logged_as: str) -> Series:
        minutes = [it for hour in hours for it in hour.minutes.get(logged_as, {}).items()]
        return _series(name, kind, minutes, periods)

    return Work(
        moment(60 * periods.first),
        60 * length,
        number,
        [
            series(name, "workflow" if it.lifecycles else "handler", name)
            for name, it in admin.workflows.items()
        ],
        [series(name, "source", source_name(name)) for name in (LEDGER_QUEUE, *admin.sources)],
    )


def _series(name: str, kind: str, minutes: list[tuple[int, Minute]], periods: _Periods) -> Series:
    counts: dict[str, list[int]] = {}
    worst, lag, lags = [0] * periods.number, 0.0, 0
    for at, minute in minutes:
        if at < periods.first:
            continue
        # Another instance's clock may be ahead.
        period = min((at - periods.first) // periods.length, periods.number - 1)
        for outcome, count in minute.counts.items():
            if count and (shown := _SHOWN_AS.get(outcome, outcome)):
                counts.setdefault(shown, [0] * periods.number)[period] += count
        worst[period] = max(worst[period], round(1000 * minute.worst_lag))
        lag, lags = lag + minute.lag, lags + minute.lags
    last = max((minute.last for _, minute in minutes), default=None)
    mean = round(1000 * lag / lags) if lags else None
    return Series(name, kind, None if last is None else moment(last), mean, worst, counts)
