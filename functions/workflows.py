"""The app's workflows. Each has a queue of its name, and gets its triggers from this list."""

import os

from convoy import Convoy
from functions.orders import orders

workflows = [orders]
if os.environ.get("DEVICES_ENABLED", "").strip().lower() == "true":
    from functions.devices import devices

    workflows.append(devices)

convoy = Convoy(workflows)
