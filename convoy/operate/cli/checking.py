"""Commands that say whether an app and its services are sound."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack
from typing import Annotated

from typer import Option

from convoy.azure.host_check import Finding, check_host
from convoy.azure.host_json import UnfitHost
from convoy.core.errors import Interrupted, Misconfigured
from convoy.core.keys import Key
from convoy.operate import doctor as checks
from convoy.operate.cli.invoking import NEEDS_ATTENTION, UNAVAILABLE
from convoy.operate.cli.options import Azure, Data, Json, WorkflowName
from convoy.operate.cli.output import emit, say, table
from convoy.operate.cli.settling import seconds_to_wait, see_through
from convoy.operate.cli.site import Site, current_app, open_site
from convoy.operate.lane_checks import check_lanes
from convoy.operate.queue_checks import check_feed, check_queues
from convoy.operate.results.actions import Trace

_Wait = Annotated[
    float | None,
    Option(
        metavar="SECONDS", min=0, help="How long a test message has.  [default: 60; on Azure, 300]"
    ),
]
_LOOK_SECONDS = 0.2
_STAND_INS = "Those are stand-ins with Azure's defaults. `convoy doctor --azure` checks yours."
_LATER = "The other checks follow once that is fixed."


async def trace(
    workflow: WorkflowName,
    wait: _Wait = None,
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> int:
    """Send a test message through the ledger to a workflow's consumer. No rule runs for it."""
    async with open_site(data, azure) as site:
        wait = seconds_to_wait(site, hops=2) if wait is None else wait
        [route] = await _traced(site, [workflow], wait)
    if json:
        emit(route)
    elif route.arrived:
        start = route.hops[0].at
        rows = [
            (hop.place, hop.event, hop.at, f"{(hop.at - start).total_seconds():.3f} s")
            for hop in route.hops
        ]
        table(("PLACE", "EVENT", "TIME", "AFTER"), rows)
    else:
        say(_lost(site, workflow, wait))
    return 0 if route.arrived else NEEDS_ATTENTION


async def _traced(site: Site, workflows: Iterable[str], wait: float) -> list[Trace]:
    """All are sent first, so that their consumers wake side by side."""
    control, clock = site.operations.control, asyncio.get_running_loop().time
    keys = [(await control.send_test(workflow)).key.key for workflow in workflows]

    async def arrival(key: Key, deadline: float) -> Trace:
        while not (route := await control.trace(key)).arrived and clock() < deadline:
            await asyncio.sleep(_LOOK_SECONDS)
        return route

    async def arrivals() -> list[Trace]:
        deadline = clock() + wait
        return [await arrival(key, deadline) for key in keys]

    return await see_through(site, arrivals)


def _lost(site: Site, workflow: str, wait: float) -> str:
    return (
        f"A test message did not reach {workflow} within {wait:g} s. Check that the app is"
        f" running, and see where messages gather: {site.command('status')}"
    )


async def doctor(
    smoke: Annotated[
        bool, Option("--smoke", help="Also send each workflow a test message, and wait for it.")
    ] = False,
    wait: _Wait = None,
    data: Data = None,
    azure: Azure = False,
    json: Json = False,
) -> int:
    """Check for whatever would break a guarantee, and name the fix.

    Exit 1: something would. 3: something could not be checked.
    """
    report = _Report(json)
    try:
        app = current_app(azure=azure)
    except Misconfigured as error:
        report.add(
            "host.json" if isinstance(error, UnfitHost) else "app", [Finding(True, str(error))]
        )
        report.skip("the rest", why=_LATER)
        return report.exit_code
    report.add("host.json", check_host(app.host_json, app.convoy.rule_seconds))
    report.add("triggers", checks.check_triggers(app))
    async with AsyncExitStack() as stack:
        try:
            site = await stack.enter_async_context(open_site(data, azure))
        except Misconfigured as error:
            if report.exit_code:  # the embedded host also stops at a bad trigger or host.json
                report.skip("settings", why=str(error))
            else:
                report.add("settings", [Finding(True, str(error))])
            report.skip("the rest", why=_LATER)
            return report.exit_code
        report.add("settings", checks.check_settings(app))
        await report.collect("queues", check_queues(site.app, site.backend))
        for name, feed in site.app.convoy.feeds.items():
            await report.collect(f"source {name}", check_feed(site.app, site.backend, feed))
        if site.embedded and site.app.convoy.feeds:
            report.add("sources", [Finding(False, _STAND_INS, is_fault=False)])
        await report.collect("lanes", check_lanes(site.app, site.admin))
        await report.collect("waiting keys", checks.check_waiting_keys(site.admin, site.command))
        if smoke:
            wait = seconds_to_wait(site, hops=2) if wait is None else wait
            await report.collect("test messages", _smoke(site, wait))
    return report.exit_code


async def _smoke(site: Site, wait: float) -> AsyncIterator[Finding]:
    workflows = site.admin.workflows
    for workflow, route in zip(workflows, await _traced(site, workflows, wait), strict=True):
        if not route.arrived:
            yield Finding(True, _lost(site, workflow, wait))


class _Report:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._verdicts: set[str] = set()

    @property
    def exit_code(self) -> int:
        if "broken" in self._verdicts:
            return NEEDS_ATTENTION
        return UNAVAILABLE if "unchecked" in self._verdicts else 0

    def add(self, check: str, findings: Iterable[Finding]) -> None:
        lines = [
            ("broken" if it.breaks else "warning" if it.is_fault else "ok", it.text)
            for it in findings
        ]
        for verdict, text in lines or [("ok", "")]:
            self._print(check, verdict, text)

    def skip(self, check: str, why: str) -> None:
        self._print(check, "unchecked", why)

    async def collect(self, check: str, findings: AsyncIterator[Finding]) -> None:
        found = []
        try:
            async for finding in findings:
                found.append(finding)
        except Interrupted as error:
            if found:
                self.add(check, found)
            self.skip(check, why=str(error))
        else:
            self.add(check, found)

    def _print(self, check: str, verdict: str, text: str) -> None:
        self._verdicts.add(verdict)
        if self._as_json:
            emit({"check": check, "verdict": verdict, "text": text})
        else:
            say(f"{verdict:<11}{check}" + (f": {text}" if text else ""))
