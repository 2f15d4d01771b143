"""The names that a project's files may have."""

import re
import unicodedata
from collections.abc import Collection
from pathlib import PurePosixPath

from gradblame.errors import InputError

LONGEST_NAME = 255
LONGEST_PATH = 1024

# What tools leave in a folder. None of it is part of the user's project.
CLUTTER = frozenset(
    {
        *(".git", ".hg", ".svn", ".idea", ".vscode", ".venv", "venv", ".tox", "node_modules"),
        *("__pycache__", ".ipynb_checkpoints", ".mypy_cache", ".pytest_cache", ".ruff_cache"),
        *("__MACOSX", ".DS_Store", "Thumbs.db", "desktop.ini"),
    }
)


def project_path(name: str) -> str:
    """The relative POSIX path for a name from a browser or an archive."""
    # macOS decomposes accents in file names, but an import statement looks for them composed.
    path = PurePosixPath(unicodedata.normalize("NFC", name.replace("\\", "/")))
    shown = repr(name if len(name) <= 200 else name[:200] + "...")
    if any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in name):
        raise InputError(f"The file name {shown} has a character that cannot be printed.")
    if path.is_absolute() or ".." in path.parts or re.match(r"[A-Za-z]:/", str(path)):
        raise InputError(f"The path {shown} leads outside the project.")
    if not path.parts:
        raise InputError("A file has no name.")
    longest_name = max(len(part.encode()) for part in path.parts)
    if longest_name > LONGEST_NAME or len(str(path).encode()) > LONGEST_PATH:
        raise InputError(f"The path {shown} is too long.")
    return str(path)


def is_clutter(path: str) -> bool:
    parts = path.split("/")
    return not CLUTTER.isdisjoint(parts) or parts[-1].startswith("._")


def check_tree(paths: Collection[str]) -> None:
    for path in paths:
        for folder in map(str, PurePosixPath(path).parents):
            if folder in paths:
                raise InputError(f"{folder} is both a file and the folder of {path}.")


def is_source(path: str) -> bool:
    return path.lower().endswith((".py", ".ipynb"))
