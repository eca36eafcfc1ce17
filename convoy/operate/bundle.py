"""The files of the bundled app, which the wheel carries as data. The build reads this list too."""

FOLDER = "convoy/_app"
PATTERNS = (
    "function_app.py",
    "functions/**/*",
    "host.json",
    "local.settings.sample.json",
    "requirements.txt",
    "infra/**/*",
    "azure.yaml",
    ".funcignore",
    "LICENSE",
)
