"""Parses the user's code without running it, and finds its strings and comments."""

import ast
import warnings

from gradblame.intake.trees import parse_tree

FILENAME = "<intake>"
# The script's own interpreter will warn about such things as a bad escape.
warnings.filterwarnings("ignore", module=FILENAME)

COMMENT_OR_STRING = (
    # An escaped quote opens no string. Trying each one would take quadratic time.
    r"\\.|#[^\n]*"
    r'|"""(?:\\.|[^\\])*?(?:"""|\Z)'
    r"|'''(?:\\.|[^\\])*?(?:'''|\Z)"
    r'|"(?:\\.|[^\\"\n])*+"'
    r"|'(?:\\.|[^\\'\n])*+'"
)
"""A pattern, to be compiled with DOTALL, that also works on text that is not valid Python."""


def parse(code: str | bytes) -> ast.Module | SyntaxError:
    try:
        return parse_tree(code, FILENAME)
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError) as error:
        return SyntaxError(str(error))


def is_python(code: str | bytes) -> bool:
    return isinstance(parse(code), ast.Module)


def comment_out(line: str) -> str:
    return f"# {line}" if line.strip() else ""
