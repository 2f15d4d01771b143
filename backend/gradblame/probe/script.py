"""Runs the script as `python SCRIPT` or `python -m MODULE` would."""

import base64
import builtins
import importlib.machinery
import io
import linecache
import os
import random
import runpy
import sys
import types
from typing import Any

from .patches import Patches


class Script:
    def __init__(self, job: dict[str, Any]) -> None:
        self._job = job
        self.root = os.path.realpath(job["folder"] or ".")
        self.filename = os.path.join(self.root, job["entry"])
        files = job["files"].items()
        self._files = {
            os.path.join(self.root, path): base64.b64decode(data) for path, data in files
        }

    def prepare(self) -> None:
        job = self._job
        if job["folder"]:
            self._stand_in_for_files()
        else:
            for filename, data in self._files.items():
                os.makedirs(os.path.dirname(filename), exist_ok=True)
                with open(filename, "wb") as file:
                    file.write(data)
            self._files = {}
        os.environ.update(job["environment"])
        folder = self.root if job["module"] else os.path.dirname(os.path.realpath(self.filename))
        sys.path.insert(0, folder)
        if folder != self.root and not job["folder"]:
            sys.path.insert(1, self.root)  # an upload's entry may import from the project's top
        invoked_as = "-m" if job["module"] else job.get("invoked_as") or job["entry"]
        sys.argv[:] = [invoked_as, *job["arguments"]]
        _seed(job["seed"])

    def run(self) -> None:
        main = types.ModuleType("__main__")
        vars(main).update(__builtins__=builtins, __annotations__={})
        self._launcher = sys.modules["__main__"]  # its globals must outlive its place there
        sys.modules["__main__"] = main
        if self._job["module"]:
            runpy._run_module_as_main(self._job["entry"])  # type: ignore[attr-defined]
            return
        loader = importlib.machinery.SourceFileLoader("__main__", self.filename)
        vars(main).update(__file__=self.filename, __cached__=None, __loader__=loader)
        source = self._files.get(self.filename)
        source = loader.get_data(self.filename) if source is None else source
        exec(compile(source, self.filename, "exec", dont_inherit=True), vars(main))

    def _stand_in_for_files(self) -> None:
        """Import and show the job's text in place of the files on disk, which stay untouched."""
        if not self._files:
            return
        for filename, data in self._files.items():
            lines = io.StringIO(data.decode(errors="replace"), newline=None).readlines()
            # Without a modification time, the entry is never checked against the disk.
            linecache.cache[filename] = (len(data), None, lines, filename)

        def get_code(original: Any, loader: Any, name: str) -> Any:
            source = self._files.get(os.path.abspath(loader.path))
            if source is None:
                return original(loader, name)
            return compile(source, loader.path, "exec", dont_inherit=True)

        Patches().wrap(importlib.machinery.SourceFileLoader, "get_code", get_code)


def _seed(seed: int) -> None:
    """Every execution of a run starts from the same states. The seed itself is random."""
    import torch

    random.seed(seed)
    torch.manual_seed(seed)
    # Torch has loaded NumPy if it is installed.
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % 2**32)
        generators, system = numpy.random.bit_generator, numpy.random.bit_generator.randbits
        entropy, process = random.Random(seed), os.getpid()
        # An unseeded `default_rng()`. Forked workers must not share a stream.
        generators.randbits = lambda n: (
            entropy.getrandbits(n) if os.getpid() == process else system(n)
        )
