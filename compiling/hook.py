"""hatchling's build hook: adds the compiled modules to a wheel or an editable install."""

import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sys.path[:0] = [self.root, str(Path(self.root, "gateway"))]
        from compiling.build import build, build_in_place

        self._work = tempfile.TemporaryDirectory()
        work = Path(self._work.name)
        if version == "editable":
            build_in_place()
        elif build(work / "built", work):
            build_data["force_include"][str(work / "built")] = "infercache_compiled/built"
            build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._work.cleanup()
