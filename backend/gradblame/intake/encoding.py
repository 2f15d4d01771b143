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
    *("gb18030", "cp932", "cp949", "big5", "euc_jp"),
]
FOREIGN_WORD = re.compile(rb"[\x80-\x9f\xa1-\xff]{4}")
CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")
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
    guess = _guess(data)
    text = data.decode(guess, "replace") if guess else ""
    if CONTROL.search(text) or not re.search(r"[A-Za-z]{2}", text):
        raise InputError(
            f"{path} is a binary file, not text. Give a Python script, a notebook or a zip."
        )
    return text, guess


def _guess(data: bytes) -> str | None:
    if b"\0" in data:
        best = from_bytes(data, cp_isolation=["utf_16_le", "utf_16_be"]).best()
        return best.encoding if best else None
    # A few accents or curly quotes are too little for the detector, and code drowns out the rest.
    words = b" ".join(word for word in data.split() if FOREIGN_WORD.search(word))
    best = from_bytes(words, cp_isolation=LIKELY_ENCODINGS, threshold=1).best() if words else None
    return best.encoding if best else "cp1252"


def declare_utf8(text: str) -> str:
    """Correct the coding line, if there is one, for text that is about to be saved as UTF-8."""
    data = text.encode()
    with contextlib.suppress(SyntaxError, UnicodeError, LookupError):
        if data.decode(tokenize.detect_encoding(io.BytesIO(data).readline)[0]) == text:
            return text
    return DECLARATION.sub(r"\1utf-8", text)
