"""Works out which of a project's files is the one to run."""

import ast
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath

from gradblame.errors import InputError
from gradblame.intake.syntax import parse

CANDIDATES_NAMED = 10
SUPPORT_FILES = ("__init__.py", "setup.py", "conftest.py", "test_*.py", "*_test.py", "docs/conf.py")
DECLARATIONS = (
    ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef | ast.Assign | ast.AnnAssign
)


class AmbiguousEntry(InputError):
    def __init__(self, candidates: list[str]) -> None:
        names = ", ".join(candidates[:CANDIDATES_NAMED])
        more = ", ..." if len(candidates) > CANDIDATES_NAMED else ""
        super().__init__(f"Several files could be the entry point: {names}{more}. Choose one.")
        self.candidates = candidates


def infer_entry(sources: Mapping[str, str]) -> str:
    candidates = sorted(path for path, text in sources.items() if text.strip()) or sorted(sources)
    if not candidates:
        raise InputError("There is no Python script (.py) or notebook (.ipynb) to run.")
    if len(candidates) == 1:
        return candidates[0]
    imports, active = {}, {}
    for path in candidates:
        tree = parse(sources[path])
        imports[path], active[path] = _imported_modules(tree), _does_something(tree)

    def imported(path: str) -> bool:
        parts = PurePosixPath(path).with_suffix("").parts
        names = {".".join(parts[start:]) for start in range(len(parts))}
        others = (modules for other, modules in imports.items() if other != path)
        return path.endswith(".py") and any(not names.isdisjoint(modules) for modules in others)

    # Each test narrows the field, unless it would leave nothing.
    tests: list[Callable[[str], bool]] = [
        lambda path: not any(map(PurePosixPath(path).match, SUPPORT_FILES)),
        lambda path: not imported(path),
        lambda path: active[path],
        lambda path: path in ("main.py", "__main__.py"),
    ]
    for test in tests:
        candidates = list(filter(test, candidates)) or candidates
    if len(candidates) > 1:
        raise AmbiguousEntry(candidates)
    return candidates[0]


def _imported_modules(tree: ast.Module | SyntaxError) -> set[str]:
    """Dotted names as written; `from a import b` gives both `a` and `a.b`."""
    names: set[str] = set()
    for node in ast.walk(tree) if isinstance(tree, ast.Module) else ():
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            names.update([node.module or "", *(prefix + alias.name for alias in node.names)])
    return names


def _does_something(tree: ast.Module | SyntaxError) -> bool:
    if isinstance(tree, SyntaxError):
        return True
    return any(
        not isinstance(node, DECLARATIONS)
        and not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
        for node in tree.body
    )
