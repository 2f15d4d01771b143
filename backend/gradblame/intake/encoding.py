"""Turns a saved file into text."""

import codecs
import contextlib
import io
import re
import tokenize

from charset_normalizer import from_bytes

from gradblame.errors import InputError

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
# What editors save in. Among all of its encodings, the detector picks exotic ones for code.
LIKELY_ENCODINGS = [
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("gb18030", "cp932", "cp949", "big5", "euc_jp", "utf_16_le", "utf_16_be"),
]
DECLARATION = re.compile(r"\A((?:[ \t\f]*(?:#.*)?\r?\n)??[ \t\f]*#.*?coding[:=][ \t]*)[-\w.]+")


def decode(path: str, data: bytes) -> tuple[str, str | None]:
    """The text, and its encoding if that had to be guessed."""
    stated = [name for mark, name in BYTE_ORDER_MARKS.items() if data.startswith(mark)]
    with contextlib.suppress(SyntaxError):
        stated.append(tokenize.detect_encoding(io.BytesIO(data).readline)[0])
    for encoding in [*stated, "utf-8"]:
        with contextlib.suppress(UnicodeError, LookupError):
            text = data.decode(encoding)
            # A declared codec such as unicode_escape can yield what UTF-8 cannot hold.
            if b"\0" not in text.encode():
                return text, None
    guesses = from_bytes(data, cp_isolation=LIKELY_ENCODINGS, preemptive_behaviour=False)
    best = guesses.best()
    if best is None or "\0" in str(best) or not re.search(r"[A-Za-z]{2}", str(best)):
        raise InputError(
            f"{path} is a binary file, not text. Give a Python script, a notebook or a zip."
        )
    # A few accented letters fit several code pages equally well.
    if not best.multi_byte_usage:
        ties = (guess for guess in guesses if guess.chaos <= best.chaos)
        best = next((guess for guess in ties if "cp1252" in guess.could_be_from_charset), best)
    return str(best), "cp1252" if "cp1252" in best.could_be_from_charset else best.encoding


def declare_utf8(text: str) -> str:
    """Correct the coding line, if there is one, for text that is about to be saved as UTF-8."""
    data = text.encode()
    with contextlib.suppress(SyntaxError, UnicodeError, LookupError):
        if data.decode(tokenize.detect_encoding(io.BytesIO(data).readline)[0]) == text:
            return text
    return DECLARATION.sub(r"\1utf-8", text)
