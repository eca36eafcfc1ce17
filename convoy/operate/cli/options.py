"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option


def _folder(name: str) -> Path:
    """An unset shell variable would otherwise put the data among the files that are deployed."""
    if not name.strip():
        raise BadParameter("it is blank")
    return Path(name)


Data = Annotated[
    Path | None,
    Option(
        "--data",
        parser=_folder,
        metavar="DIR",
        help="The embedded runtime's folder.  [default: .convoy]",
    ),
]
Azure = Annotated[
    bool, Option("--azure", help="Use the Service Bus and the table that the settings name.")
]
Json = Annotated[bool, Option("--json", help="Print JSON Lines.")]
Customer = Annotated[
    str | None, Option("--customer", metavar="ID", help="The customer that the key belongs to.")
]
WorkflowName = Annotated[
    str, Argument(metavar="WORKFLOW", help="A workflow's or a handler's name.")
]
AnyWorkflow = Annotated[
    str | None, Argument(metavar="WORKFLOW", help="Without it, every workflow and handler.")
]
KeyId = Annotated[str, Argument(metavar="KEY", help="The key's ID in the ledger.")]
AnyKey = Annotated[str | None, Argument(metavar="KEY", help="The key's ID in the ledger.")]
Type = Annotated[str | None, Option("--type", help="Only of this type, such as poison or gap.")]
Role = Annotated[str | None, Option("--role", help="Only the to-dos for this role.")]
Error = Annotated[
    str | None, Option("--error", metavar="TEXT", help="Only where the reason has this text.")
]
Group = Annotated[
    str | None, Option("--group", help="Only with this cause, as `convoy causes` names it.")
]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]
DryRun = Annotated[bool, Option("--dry-run", help="List what it would act on, and do nothing.")]
