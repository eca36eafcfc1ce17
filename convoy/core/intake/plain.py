"""A short cut for the usual transaction, which has an id, an op and a key, each plain text.

A producer's transactions mostly have the same few sets of names. So what the names imply is worked
out once for each set. Anything that is not plain is left to `ledger`, which would read these alike.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

from convoy.core.define.fields import MAX_ID_LENGTH
from convoy.core.define.workflow import Workflow
from convoy.core.intake.strays import lookalikes
from convoy.core.keys import Key
from convoy.core.spelling import spellings_in

_is_plain = re.compile(rf"[0-9A-Za-z][ -~]{{0,{MAX_ID_LENGTH - 1}}}").fullmatch


class PlainReader:
    def __init__(self, workflows: Sequence[Workflow], meaningful: tuple[str, ...]) -> None:
        """`meaningful` has every name that means something to the engine."""
        self._workflows = workflows
        self._meaningful = meaningful
        self._layout = lru_cache(maxsize=256)(self._find_layout)

    def read(self, item: dict[str, Any]) -> tuple[str, str, Key] | None:
        """Its id, op and key."""
        if layout := self._layout(tuple(item)):
            workflow, get = layout
            values = get(item)
            try:
                if all(map(_is_plain, values)):
                    return values[0], values[1], Key(workflow, *values[2:])
            except TypeError:  # one is not text
                pass
        return None

    def _find_layout(self, names: tuple[str, ...]) -> tuple[str, Callable[[Any], Any]] | None:
        found = spellings_in(dict.fromkeys(names), self._meaningful)
        spelled = {name: spelling for spelling, name in found.items()}
        workflow = next((it for it in self._workflows if it.key in spelled), None)
        if workflow is None or workflow.ignores_case:
            return None
        if len(spelled) < len(found) or lookalikes(names):
            return None
        wanted = ["id", "op", workflow.key]
        if workflow.per_customer and "customerId" in spelled:
            wanted.append("customerId")
        if spelled.keys() != set(wanted):
            return None
        return workflow.name, itemgetter(*map(spelled.get, wanted))
