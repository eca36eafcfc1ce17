"""From the files that a command names to the ledger queue."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache

from convoy.core.errors import Malformed
from convoy.core.intake.ledger import LedgerReader
from convoy.core.jsontext import show
from convoy.files.csv_cells import DecimalMark
from convoy.files.source import SourceFile
from convoy.operate import reruns
from convoy.operate.cli.asking import interruptible
from convoy.operate.cli.output import counted, note
from convoy.operate.cli.queued import queued
from convoy.operate.cli.site import Site, current_app
from convoy.operate.loading import Loading
from convoy.producer import Producer
from convoy.producer.spool import Spool


@dataclass
class Files:
    spool: Spool
    batch: str | None
    source: str | None
    for_source: list[SourceFile] = field(default_factory=list)
    """They join the spool as they are sent."""
    unreadable: set[str] = field(default_factory=set)
    """The ids under which their unreadable rows are kept."""

    async def send(self, site: Site, ledger: str) -> None:
        spool, loadings = self.spool, [await self._load(site, file) for file in self.for_source]
        if spool.unnamed:
            if site.embedded:
                await reruns.name_and_check(site.admin, spool, ledger, queued(site))
            elif self.batch is None:
                spool.require_ids("--batch NAME")
            note(f"{counted(spool.unnamed, 'transaction')} had no id, and got one by position.")
        for it in loadings:
            await it.keep()
            self.unreadable.update(it.unreadable)
            if it.passed_over:
                note(
                    f"{self.source} passed over {counted(it.passed_over, 'message')} of {it.path}."
                )
            if it.settled:
                settled = counted(it.settled, "message")
                note(f"Left out {settled} of {it.path} that an operator has already settled.")
        await Producer(site.backend.bus, ledger, site.app.convoy.prefix).send_spool(spool)

    async def _load(self, site: Site, file: SourceFile) -> Loading:
        assert self.source
        loading = Loading(site.admin, site.app.convoy.sources[self.source], file, self.batch)
        await loading.recall()
        with interruptible():
            self.spool.add_read(loading, self.batch)
        return loading


@contextmanager
def read(
    paths: list[str],
    batch: str | None,
    decimal: DecimalMark | None,
    source: str | None,
    azure: bool,
) -> Iterator[Files]:
    """Each file is read to its end before anything is sent, or a data folder is made."""
    convoy = cache(lambda: current_app(azure=azure).convoy)
    reader = cache(lambda: LedgerReader([*convoy().workflows.values()]))
    if source is not None and source not in convoy().sources:
        known = ", ".join(convoy().sources) or "none"
        raise Malformed(f"there is no source {show(source)}; the app has {known}")
    if source is not None and convoy().sources[source].needs_session:
        raise Malformed(
            f"{source} takes its keys from session IDs, which a file lacks. Give the handler a"
            " `key`, or leave out --source and give each line a field called key"
        )
    spool = Spool(
        lambda outer: reader().shape_of(outer),
        lambda: [*dict.fromkeys(it.key for it in convoy().workflows.values())],
    )
    with spool, ExitStack() as stack:
        files = Files(spool, batch, source)
        with interruptible():
            for path in paths:
                if source:
                    files.for_source.append(stack.enter_context(SourceFile(path, decimal)))
                    continue
                before = spool.transactions
                spool.add_file(path, batch, decimal)
                if spool.transactions == before:
                    raise Malformed(f"{path} holds no transactions. Nothing was sent.")
        yield files
