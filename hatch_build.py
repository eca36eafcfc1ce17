"""Puts the app's files in the wheel, as data."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BundleTheApp(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return  # the checkout is the app, and a copy would go stale
        bundle = runpy.run_path(f"{self.root}/convoy/operate/bundle.py")
        for pattern in bundle["PATTERNS"]:
            for path in Path(self.root).glob(pattern):
                name = path.relative_to(self.root).as_posix()
                if path.is_file() and not self.build_config.path_is_excluded(name):
                    build_data["force_include"][str(path)] = f"{bundle['FOLDER']}/{name}"
