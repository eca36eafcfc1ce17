"""The `convoy` command. A command's module is imported only to run it, so that help is quick."""

import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from convoy import __version__
from convoy.operate.cli.ending import complain

# heading: (module, {command: summary}). A command is the function of its name in that module.
GROUPS = {
    "Run": ("running", {
        "run": "Send ledger files, run the functions, and say what came of it",
        "send": "Send ledger files to the ledger queue",
        "serve": "Run the app until stopped, with the console and the HTTP API",
    }),
    "Look": ("looking", {
        "status": "Show the queues, and how much waits",
        "todos": "List the open to-dos",
        "keys": "List a workflow's keys, by state, customer, ID or last activity",
        "show": "Show one key's state and history",
        "held": "List the keys whose transactions wait their turn",
        "subqueues": "List the keys that have something parked, or what one key has",
        "export": "Print one JSON line for each key of a workflow",
    }),
    "Look across all keys": ("surveying", {
        "work": "Show the transactions by outcome, the lag and the last activity",
        "causes": "Count the held keys, or the to-dos, by cause",
        "search": "Find keys by a part of an ID, a customer, a reason or a transaction",
        "sends": "List the sends that are delayed, or have yet to leave",
    }),
    "Repair": ("repairing", {
        "retry": "Try a key's blocking transaction again",
        "skip": "Set the blocking transaction aside, or give up on a gap",
        "replace": "Put a corrected transaction in the blocking one's place",
        "correct": "Apply a correction of a rejected transaction",
        "dismiss": "Let a rejection stand",
        "move": "Move a parked transaction to another subqueue, or back in line",
        "rewind": "Undo a wild value of order_by, and bring back what it made late",
        "apply": "Apply one of a workflow's operator ops to a key",
        "close": "Close a to-do that a rule raised",
        "bulk": "Do one of these to all that matches",
    }),
    "Messages without a key": ("unreadables", {
        "unreadables": "List, print, correct, dismiss or erase what could not be read",
    }),
    "Replies and events": ("receiving", {
        "messages": "Print, or take, what was sent to an embedded queue",
    }),
    "Maintain": ("maintaining", {
        "pause": "Hold a workflow's transactions, in order, until it is resumed",
        "resume": "Let a paused workflow go on",
        "erase": "Erase the data of a key or of a customer, for good",
        "sweep": "Have every key of a workflow set its timers again",
    }),
    "Back up": ("backing_up", {
        "backup": "Copy every key to a file, while the app runs",
        "restore": "Load a backup into an empty store",
        "verify": "Read every key, name the damaged ones, and repair the index",
    }),
    "Check": ("checking", {
        "trace": "Send a test message, and show each hop",
        "doctor": "Check the settings, host.json, the queues and the waiting keys",
    }),
    "Deploy": ("deploying", {
        "setup": "Show which queues and table are missing on Azure, and create them",
        "ping": "Wait until a deployed app has started",
    }),
    "Develop": ("developing", {
        "init": "Create an app of your own, or add Convoy to one",
        "queues": "List the queues that the app's code needs",
        "emulator": "Start the Service Bus emulator and Azurite, with those queues",
        "schema": "Print the ledger's JSON Schema",
        "diagram": "Print a workflow's lifecycles as Mermaid diagrams",
    }),
}  # fmt: skip
_MODULES = {name: module for module, commands in GROUPS.values() for name in commands}


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in ("stdout", "stderr"):
        if getattr(sys, stream) is None:  # the shell closed it
            setattr(sys, stream, open(os.devnull, "w"))  # noqa: PTH123, SIM115
    try:
        return _dispatch(*(sys.argv[1:] if arguments is None else arguments) or ["--help"])
    except OSError as error:  # most likely a full disk, under the output or a temporary file
        place = f": {error.filename!r}" if error.filename else ""
        complain(f"{error.strerror or error}{place}")
        return 3


def _dispatch(name: str, *rest: str) -> int:
    if name in _MODULES:
        gc.disable()  # imports make next to no garbage, and looking for it takes a tenth of them
        try:
            from convoy.operate.cli.invoking import invoke

            command = getattr(import_module(f"convoy.operate.cli.{_MODULES[name]}"), name)
            gc.freeze()  # nor need any later collection, or the one at exit, walk them
        finally:
            gc.enable()
        return invoke(command, name, [*rest])
    if name == "help" and rest:
        return _dispatch(rest[0], "--help")
    if name in ("--help", "-h", "help"):
        print(_overview(), flush=True)
    elif name == "--version":
        print("convoy", __version__, flush=True)
    else:
        print(_not_a_command(name), file=sys.stderr)
        return 2
    return 0


def _overview() -> str:
    lines = [
        "Usage: convoy COMMAND [OPTIONS]",
        "",
        "Ordered, durable processing on Azure Functions.",
    ]
    for heading, (_, commands) in GROUPS.items():
        lines += ["", f"{heading}:", *(f"  {name:<13}{text}" for name, text in commands.items())]
    lines += [
        "",
        "Commands use the embedded runtime in --data DIR (default .convoy), unless given --azure.",
        "Options follow the command's name. `convoy COMMAND --help` lists them.",
    ]
    return "\n".join(lines)


def _not_a_command(name: str) -> str:
    from difflib import get_close_matches

    if name.startswith("-"):
        return "Options follow the command's name, as in: convoy status --azure"
    guess = "".join(f" Did you mean {near}?" for near in get_close_matches(name, _MODULES, 1))
    return f"There is no command {name!r}.{guess} `convoy --help` lists them."
