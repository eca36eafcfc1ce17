"""An app in virtual time that can be backed up, restored and verified."""

from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

from convoy.local.store import LocalStore
from convoy.ports import Write
from convoy.runtime.backup import archive, restoring
from convoy.runtime.backup.table import rows_of
from tests.engine.kit import add, create
from tests.operate.desk import Desk


def quietly(*progress):
    pass


def from_afar(app, before_call, limit=40):
    """An operator whose every call to the store waits for `before_call`."""

    def slow(call):
        async def wait_and_call(*arguments, **options):
            await before_call(*arguments)
            return await call(*arguments, **options | ({"limit": limit} if options else {}))

        return wait_and_call

    store = app.store
    calls = {name: slow(getattr(store, name)) for name in ("read", "scan", "scan_table")}
    backend = replace(app.embedded.backend, store=SimpleNamespace(**calls))  # it cannot write
    return app.embedded.app.convoy.admin(backend)


class Vault(Desk):
    def __init__(self, names, *workflows, **options):
        super().__init__(*workflows, **options)
        self._names = names

    @property
    def store(self):
        return LocalStore(self.embedded.database)

    def back_up(self, namespace=""):
        """The file, and the report."""
        file = next(self._names)
        return file, self.run(self.admin.back_up(file, namespace, quietly))

    @contextmanager
    def opening(self, file):
        with archive.reading(file, quietly) as opened:
            yield self.run(restoring.check(opened, self.admin.workflows))

    def restore(self, file, namespace=""):
        with self.opening(file) as checked:
            return self.do(self.admin.restore(checked, namespace, keep_queued=False))

    def stop(self):
        """From now on no function runs, and the operator's calls go straight to the store."""
        self.run(self._instance.stop())
        direct = replace(self.embedded.backend, store=self.store, bus=self.embedded.broker)
        self.admin = self.embedded.app.convoy.admin(direct)

    def take_over(self, other):
        """A minute later, from a backup of the other, and with every workflow resumed."""
        self.advance(seconds=(other.now - self.now).total_seconds() + 60)
        restored = self.restore(other.back_up()[0])
        self.resume()
        return restored

    def resume(self):
        for workflow in self.admin.workflows:
            self.do(self.operations.control.resume(workflow))

    def verify(self):
        return self.run(self.admin.verify(quietly))

    def rows(self, prefix=""):
        rows = self._all(rows_of(self.store.scan_table))
        return {
            (it.partition, it.name): (it.data, it.properties)
            for it in rows
            if it.partition.startswith(prefix)
        }

    def write(self, partition, name, data):
        self.run(self.store.commit(partition, [Write(name, data)]))

    def grow(self, order, count, size=100):
        """An order of many pages. Returns its transactions."""
        lines = [add(f"a{n}", order=order, description="x" * size) for n in range(count)]
        self.send(create(order=order))
        for at in range(0, count, per_message := min(500, 200_000 // (size + 100))):
            self.send(*lines[at : at + per_message])
        return [create(order=order), *lines]
