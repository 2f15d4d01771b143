"""The limits on what may be uploaded."""

from pydantic import ByteSize, Field
from pydantic_settings import BaseSettings, SettingsConfigDict

MIB = 1 << 20


class IntakeSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="GRADBLAME_", use_attribute_docstrings=True, frozen=True
    )

    upload_limit: ByteSize = Field(ByteSize(32 * MIB), gt=0)
    """The size of a project's files together, both as sent and once unpacked."""
    source_limit: ByteSize = Field(ByteSize(MIB), gt=0)
    """The size of one Python file, or of the code in one notebook."""
    file_limit: int = Field(1000, gt=0)
    """The number of files in a project."""
