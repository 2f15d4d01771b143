"""Runs pip so that no package's code can run: `python guarded_pip.py PIP_FOLDER ARGUMENT...`.

`--only-binary` does not cover a wheel that depends on a URL, which pip would fetch and build.
"""

import importlib
import importlib.util
import sys
from typing import Any

STARTING_A_PROGRAM = {"subprocess.Popen", "os.exec", "os.fork", "os.posix_spawn", "os.system"}


def refuse_programs(event: str, arguments: tuple[Any, ...]) -> None:
    if event in STARTING_A_PROGRAM:
        raise PermissionError("only wheels can be installed, so nothing may be built")


def load_pip(folder: str) -> None:
    """The interpreter may have no pip, and must not see the packages that lie beside ours."""
    spec = importlib.util.spec_from_file_location("pip", f"{folder}/__init__.py")
    assert spec and spec.loader
    sys.modules["pip"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["pip"])


def refuse_urls() -> None:
    preparer = importlib.import_module("pip._internal.operations.prepare").RequirementPreparer
    refusal = importlib.import_module("pip._internal.exceptions").InstallationError
    prepare = preparer.prepare_linked_requirement

    def checked(self: Any, requirement: Any, *arguments: Any, **options: Any) -> Any:
        if requirement.is_direct or not requirement.link.is_wheel:
            raise refusal(f"A package depends on {requirement.name} by URL, which is refused.")
        return prepare(self, requirement, *arguments, **options)

    preparer.prepare_linked_requirement = checked


if __name__ == "__main__":
    load_pip(sys.argv[1])
    refuse_urls()
    sys.addaudithook(refuse_programs)
    sys.exit(importlib.import_module("pip._internal.cli.main").main(sys.argv[2:]))
