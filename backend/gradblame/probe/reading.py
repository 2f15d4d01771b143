"""Which names a line of compiled code reads."""

import dis
import functools
from types import CodeType

from .stacks import position


@functools.lru_cache(maxsize=512)
def _reads(code: CodeType, file: str) -> list[tuple[int, str]]:
    reads = []
    for instruction in dis.get_instructions(code):
        if instruction.opname.startswith("LOAD_") and instruction.opname != "LOAD_CONST":
            value = instruction.argval
            line = position(code, instruction.offset)[0]
            names = value if isinstance(value, tuple) else (value,)
            reads += [(line, name) for name in names if isinstance(name, str)]
    return reads


def names_read(code: CodeType, first_line: int, last_line: int | None = None) -> set[str]:
    """Variables and attributes alike."""
    lines = range(first_line, (last_line or first_line) + 1)
    return {name for line, name in _reads(code, code.co_filename) if line in lines}
