"""Takes IPython's magics and shell lines out of code, keeping every line in its place."""

import re

from gradblame.intake.syntax import COMMENT_OR_STRING, comment_out

# These only measure or capture the code that they are given, so that code still runs.
WRAPPERS = ("time", "timeit", "prun", "capture", "memit", "gradblame")

MAGIC_LINE = re.compile(
    r"""(?P<indent>[ \t]*+)(?P<magic>
        (?: (?:[\w.]++(?:,[ ]*+[\w.]++)*+[ ]*+=[ ]*+)?(?:!|%%?[A-Za-z])
          | \?
          | (?:pip3?|conda)[ ]+install\b
          | [\w.]++\?\??[ \t]*$
        )(?:\\\n|[^\n])*
    )""",
    re.VERBOSE | re.MULTILINE,
)
TIMED_STATEMENT = re.compile(r"((?:[\w., ]+=\s*)?)%(?:time|timeit|prun|memit) +(?!-)(\S.*)", re.S)
CELL_MAGIC = re.compile(r"\s*%%(\w+)")
TOKEN = re.compile(rf"{COMMENT_OR_STRING}|[\n()\[\]{{}}]", re.DOTALL)


def skip_magics(code: str) -> tuple[str, list[int]]:
    """The code without them, and the numbers of the lines on which they were."""
    pieces, lines = [], []
    position, line = 0, 1
    while position < len(code):
        if magic := MAGIC_LINE.match(code, position):
            end = magic.end()
            pieces.append(_replacement(magic["indent"], magic["magic"]))
            lines.append(line)
        else:
            end = _end_of_statement(code, position)
            pieces.append(code[position:end])
        line += code.count("\n", position, end)
        position = end
    return "".join(pieces), lines


def skip_foreign_cell(code: str) -> str | None:
    """The cell as comments, if a magic such as %%bash makes all of it something but Python."""
    magic = CELL_MAGIC.match(code)
    if magic and magic[1] not in WRAPPERS:
        return "\n".join(map(comment_out, code.split("\n")))
    return None


def _replacement(indent: str, magic: str) -> str:
    if timed := TIMED_STATEMENT.fullmatch(magic):
        return indent + timed[1] + timed[2]
    comment = "\n".join(map(comment_out, magic.split("\n")))
    # It may be all that a block holds.
    return f"{indent}pass  {comment}" if indent else comment


def _end_of_statement(code: str, start: int) -> int:
    """A line that starts with % inside brackets or a string is no magic, so step over those."""
    depth = 0
    for token in TOKEN.finditer(code, start):
        if token[0] == "\n" and depth <= 0:
            return token.end()
        depth += (token[0] in "([{") - (token[0] in ")]}")
    return len(code)
