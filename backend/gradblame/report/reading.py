"""Reads a stored report of any format that gradblame has ever written."""

import json

from pydantic import ValidationError

from gradblame.errors import InputError
from gradblame.report.model import FORMAT, Report


def read_report(data: bytes | str) -> Report:
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"This is not a gradblame report: it is not JSON ({error}).") from None
    version = fields.get("format") if isinstance(fields, dict) else None
    if not isinstance(version, int):
        raise InputError('This is not a gradblame report: it has no "format" number.')
    if version > FORMAT:
        raise InputError(
            f"This report has format {version}, and this gradblame reads up to {FORMAT}. "
            "Upgrade gradblame to open it."
        )
    try:
        return Report.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise InputError(f"This report is damaged at {where}: {first['msg']}.") from None
