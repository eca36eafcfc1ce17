"""Where a command works: the app in the current folder, on a data folder or on Azure."""

import os
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from convoy.azure import close
from convoy.core.errors import ConvoyError, Malformed, Misconfigured
from convoy.core.keys import Key
from convoy.local.embedded import DATABASE_FILE, Embedded, open_embedded, until_disk_is_full
from convoy.local.loader import App, find_app, load_app
from convoy.operate import wheel
from convoy.operate.cli.output import note, printable, shell_word
from convoy.operate.operations import Operations
from convoy.ports import Backend
from convoy.runtime.admin import Admin

DEFAULT_DATA = Path(".convoy")
_ADDRESSES = ("__fullyqualifiednamespace", "__tableserviceuri")


@dataclass(frozen=True)
class Site:
    app: App
    backend: Backend
    admin: Admin
    embedded: Embedded | None
    """None on Azure."""
    options: tuple[str, ...]
    """What brings another command to the same place."""

    @cached_property
    def operations(self) -> Operations:
        user = os.environ.get("USER") or os.environ.get("USERNAME")
        by = f"{printable(user)} (command line)" if user else "the command line"
        return Operations(self.admin, by)

    def scrub(self) -> None:
        """Leave no copy of what was erased in the data folder."""
        if self.embedded:
            self.embedded.database.scrub()

    def command(self, name: str, *arguments: str, key: Key | None = None) -> str:
        """A command line to suggest, safe to paste whatever the ledger called things."""
        words = [*((key.workflow, key.id) if key else ()), *arguments]
        options = [*(("--customer", key.customer) if key and key.customer else ()), *self.options]
        if any("\0" in word for word in (*words, *options)):
            # A shell would cut the word there, and what is left may name another key.
            console = self.command("serve") if self.embedded else f"the app's {self.app.console}"
            return f"# No shell can pass a name with a NUL, so {name} it in the console: {console}"
        if any(word.startswith("-") for word in words):
            return " ".join(map(shell_word, ["convoy", name, *options, "--", *words]))
        return " ".join(map(shell_word, ["convoy", name, *words, *options]))


def current_app(*, azure: bool = False) -> App:
    if not azure:
        return load_here()
    # Emulators must not pass for Azure: neither the sample's, nor one whose connection string in
    # local.settings.json would outrank an address that was exported.
    exported = {name.lower() for name, value in os.environ.items() if value.strip()}
    addressed = {name.rpartition("__")[0] for name in exported if name.endswith(_ADDRESSES)}
    outranked = dict.fromkeys(addressed - exported, "")
    return load_here(settings=outranked, sample_settings=False)


def load_here(**options: Any) -> App:
    """The app in the current folder. The options are those of `load_app`."""
    root = find_app(Path.cwd()).resolve()
    if difference := wheel.difference(root):
        _note_once(difference)
    try:
        return load_app(root, **options)
    except ConvoyError:
        raise
    except Exception as error:  # importing it runs users' code
        raise Misconfigured(f"The app does not load: {_fault(error, root)}") from None


def _fault(error: Exception, root: Path) -> str:
    """The error, and the last line of the app's own code that led to it."""
    kind = type(error).__name__
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}, line {error.lineno}: {kind}: {error.msg}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        frame
        for frame in frames
        if (file := Path(frame.filename)).is_relative_to(root)
        and not file.is_relative_to(wheel.PACKAGE)
        and "site-packages" not in file.parts
    ]
    frame = (own or frames)[-1]
    return f"{frame.filename}, line {frame.lineno}: {kind}: {' '.join(str(error).split())}"


@cache
def _note_once(text: str) -> None:
    note(text)


@asynccontextmanager
async def open_site(
    data: Path | None, azure: bool, *, create: bool = False, timers: bool = False
) -> AsyncIterator[Site]:
    """Unless told to `create` it, a folder that is named must exist; `.convoy` need not."""
    if azure and data:
        raise Malformed("--data and --azure name different places; give one of them")
    if data and not create and not data.is_dir():
        raise Malformed(
            f"there is no folder {data}; check --data, or start it with `convoy run FILE`"
        )
    app = current_app(azure=azure)
    if azure:
        backend = app.convoy.connect(app.settings)
        try:
            yield Site(app, backend, app.convoy.admin(backend), None, ("--azure",))
        finally:
            await close(backend)
        return
    folder = data or DEFAULT_DATA
    if not (stored := create or (folder / DATABASE_FILE).exists()):
        note(f"There is no data in {folder} yet. `convoy run FILE` puts some there.")
    opening = open_embedded(app, folder if stored else None, timers=timers)
    async with until_disk_is_full(opening) as embedded:
        options = ("--data", str(data)) if data else ()
        yield Site(app, embedded.backend, app.convoy.admin(embedded.backend), embedded, options)
