"""What is the same for every key of a workflow."""

from collections.abc import Callable
from typing import NamedTuple

from convoy.core.define.workflow import Workflow
from convoy.core.http import Http
from convoy.core.settings import Settings


class Environment(NamedTuple):
    workflow: Workflow
    settings: Settings
    http: Http
    clock: Callable[[], float]
