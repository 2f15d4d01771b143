"""Refuses what is too large, naming the file and the setting."""

from pydantic import ByteSize

from gradblame.errors import InputError
from gradblame.intake.settings import IntakeSettings


class TooLarge(InputError):
    """Past a limit on size or count."""


def check_total(what: str, size: int, count: int, settings: IntakeSettings) -> None:
    if count > settings.file_limit:
        raise TooLarge(
            f"{what} has too many files: the limit is {settings.file_limit} (GRADBLAME_FILE_LIMIT)."
        )
    if size > settings.upload_limit:
        raise TooLarge(
            f"{what} is too large: the limit is {_spell(settings.upload_limit)} "
            "(GRADBLAME_UPLOAD_LIMIT)."
        )


def check_source(path: str, size: int, settings: IntakeSettings) -> None:
    if size > settings.source_limit:
        raise TooLarge(
            f"{path} is too large: the limit for one file's code is "
            f"{_spell(settings.source_limit)} (GRADBLAME_SOURCE_LIMIT)."
        )


def _spell(size: ByteSize) -> str:
    return size.human_readable(separator=" ").replace(".0 ", " ")
