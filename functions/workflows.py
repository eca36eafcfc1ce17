"""The app's workflows. Their queues and their functions all follow from this list."""

import os

from convoy import Convoy, Workflow
from functions.orders import orders

workflows: list[Workflow] = [orders]
if os.environ.get("DEVICES_ENABLED", "").strip().lower() == "true":
    from functions.devices import devices

    workflows.append(devices)

convoy = Convoy(workflows)
