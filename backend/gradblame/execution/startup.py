"""Finds the environment variables that must be set before torch loads.

A probe has torch loaded before the script's first line, so a script that begins with
`os.environ["OMP_NUM_THREADS"] = "1"` would be too late. Such a script starts cold, with the
variable already set.
"""

import ast
import re
from collections.abc import Iterator

from gradblame.intake.project import Project
from gradblame.intake.syntax import parse

READ_AT_START = (
    r"(?:(?:G?OMP|KMP|MKL|MKLDNN|OPENBLAS|NUMEXPR|VECLIB|DNNL|ONEDNN|ATEN|NPY|NUMPY|MALLOC|LD|LC"
    r"|GLIBC|PYTORCH|TORCH[A-Z]*)_\w+|PYTHON[A-Z]+|LANG|TZ)"
)
QUOTED_NAME = re.compile(rf"""["']{READ_AT_START}["']|\b{READ_AT_START}=""".encode())
# Setting these in a running process changes nothing for that process.
ONLY_FROM_OUTSIDE = ("PYTHON", "LD_", "MALLOC_", "GLIBC_")
LONGEST_VALUE = 4096


def startup_variables(project: Project) -> dict[str, str] | None:
    """The variables to start the interpreter with, or None if a warm one will do."""
    given = {
        name: value
        for name, value in project.environment.items()
        if re.fullmatch(READ_AT_START, name)
    }
    sources = (data for path, data in project.files.items() if path.endswith(".py"))
    entry = project.files.get(project.entry, b"")
    if not given and not any(
        b"env" in code and QUOTED_NAME.search(code) for code in [entry, *sources]
    ):
        return None
    for name, value, overwrite in _set_before_torch(entry):
        usable = re.fullmatch(READ_AT_START, name) and not name.startswith(ONLY_FROM_OUTSIDE)
        plain = value.isprintable() and len(value) <= LONGEST_VALUE
        if usable and plain and (overwrite or name not in given):
            given[name] = value
    return given


def _set_before_torch(code: bytes) -> Iterator[tuple[str, str, bool]]:
    tree = parse(code)
    for statement in tree.body if isinstance(tree, ast.Module) else ():
        match statement:
            case ast.Import(names) if any(_is_torch(alias.name) for alias in names):
                return
            case ast.ImportFrom(str(module)) if _is_torch(module):
                return
            case ast.Assign(targets, ast.Constant(str(value))):
                for target in targets:
                    match target:
                        case ast.Subscript(owner, ast.Constant(str(name))) if _is_environ(owner):
                            yield name, value, True
            case ast.Expr(
                ast.Call(
                    ast.Attribute(owner, "setdefault"),
                    [ast.Constant(str(name)), ast.Constant(str(value))],
                )
            ) if _is_environ(owner):
                yield name, value, False
            case ast.Expr(ast.Call(ast.Attribute(owner, "update")) as call) if _is_environ(owner):
                yield from ((name, value, True) for name, value in _updates(call))


def _updates(call: ast.Call) -> Iterator[tuple[str, str]]:
    pairs: list[tuple[ast.expr | None, ast.expr]] = []
    for mapping in call.args:
        if isinstance(mapping, ast.Dict):
            pairs += zip(mapping.keys, mapping.values, strict=True)
    pairs += [(ast.Constant(keyword.arg), keyword.value) for keyword in call.keywords]
    for pair in pairs:
        match pair:
            case (ast.Constant(str(name)), ast.Constant(str(value))):
                yield name, value


def _is_torch(module: str) -> bool:
    return module.partition(".")[0] == "torch"


def _is_environ(node: ast.expr) -> bool:
    match node:
        case ast.Name("environ") | ast.Attribute(_, "environ"):
            return True
    return False
