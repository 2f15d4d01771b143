"""Unpacks a zip in memory, after checking all that its directory declares."""

import contextlib
import io
import stat
import zipfile
import zlib

from gradblame.errors import InputError
from gradblame.intake.limits import check_total
from gradblame.intake.paths import is_clutter, project_path
from gradblame.intake.settings import IntakeSettings

DIRECTORY_ENTRY = b"PK\x01\x02"
ENCRYPTED = 0x1
UTF8_NAMES = 0x800
# Folders and clutter such as .git do not count as files, but listing them takes time too.
ENTRIES_PER_FILE = 50


def is_zip(name: str, data: bytes) -> bool:
    return name.lower().endswith(".zip") or data.startswith(b"PK\x03\x04")


def unpack(name: str, data: bytes, settings: IntakeSettings) -> list[tuple[str, bytes]]:
    check_total(name, 0, data.count(DIRECTORY_ENTRY) // ENTRIES_PER_FILE, settings)
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            named = [(_name(member), member) for member in archive.infolist()]
            members = [
                (path, member)
                for stored, member in named
                if not stored.endswith(("/", "\\")) and not is_clutter(path := project_path(stored))
            ]
            size = 0
            for path, member in members:
                _check_member(f"{path} in {name}", member)
                size += member.file_size
                check_total(f"{name}, unpacked as far as {path},", size, 0, settings)
            check_total(name, size, len(members), settings)
            return [(path, _read(archive, member)) for path, member in members]
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
        raise InputError(f"{name} is damaged, or is not a zip: {error}") from error


def _name(member: zipfile.ZipInfo) -> str:
    # Finder and Info-ZIP write UTF-8 without setting the flag that says so.
    if not member.flag_bits & UTF8_NAMES:
        with contextlib.suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def _check_member(what: str, member: zipfile.ZipInfo) -> None:
    kind = stat.S_IFMT(member.external_attr >> 16)
    if kind == stat.S_IFLNK:
        raise InputError(f"{what} is a link. Put the file itself in the zip.")
    if member.flag_bits & ENCRYPTED:
        raise InputError(f"{what} is encrypted. Make the zip without a password.")
    # zipfile puts no bound on how much it expands at once with the other methods.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"{what} uses an unusual compression method. Use Deflate.")


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    # Asking for a size bounds the work if the declared one is false. The checksum then fails.
    with archive.open(member) as file:
        return file.read(member.file_size + 1)
