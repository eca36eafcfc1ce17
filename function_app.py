"""The Azure Functions app. Convoy's own functions are in convoy/azure/triggers.py."""

import azure.functions as func

from functions import stand_ins
from functions.workflows import convoy

app = func.FunctionApp()
app.register_functions(convoy.blueprint())
app.register_functions(stand_ins.blueprint)
