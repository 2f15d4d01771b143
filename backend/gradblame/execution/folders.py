"""Measures and deletes folders whose contents a script or a package chose."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

# An empty file takes no blocks, but is not free.
BYTES_PER_FILE = 1024


def folder_size(folder: Path, ceiling: int) -> int:
    """The bytes used, up to `ceiling`. What cannot be measured counts as the ceiling."""
    size = 0
    pending = [str(folder)]
    while pending and size < ceiling:
        try:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    with contextlib.suppress(FileNotFoundError):
                        size += entry.stat(follow_symlinks=False).st_blocks * 512 + BYTES_PER_FILE
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            return ceiling
    return min(size, ceiling)


def delete_folder(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        # These cope with any depth, and follow no link that they find.
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            subprocess.run([*command, folder], capture_output=True, check=False)
