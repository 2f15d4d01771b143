"""The limits on a sandboxed execution, and the packages and interpreters that it may use."""

import json
from pathlib import Path
from typing import Annotated

from platformdirs import user_cache_path
from pydantic import BeforeValidator, ByteSize, Field
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

MIB = 1 << 20
GIB = 1 << 30

# Decoded during validation, so that bad JSON is reported like any other bad setting.
PathsByName = Annotated[
    dict[str, Path],
    NoDecode,
    BeforeValidator(lambda value: json.loads(value or "{}") if isinstance(value, str) else value),
]


class SandboxSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="GRADBLAME_", use_attribute_docstrings=True, frozen=True
    )

    run_timeout: float = Field(60, gt=0, allow_inf_nan=False)
    """Seconds for one execution of the script, counted from when torch has loaded."""
    memory_limit: ByteSize = Field(ByteSize(4 * GIB), gt=0)
    """Memory for all of an execution's processes together."""
    process_limit: int = Field(256, gt=0)
    """Processes and threads in one execution."""
    disk_limit: ByteSize = Field(ByteSize(512 * MIB), gt=0)
    """Files in an execution's working folder, /tmp and /dev/shm together."""
    output_limit: ByteSize = Field(ByteSize(MIB), gt=0)
    """What one execution may print."""
    trace_limit: ByteSize = Field(ByteSize(256 * MIB), gt=0)
    """The size of one execution's trace."""

    interpreters: PathsByName = Field(default_factory=dict)
    """Other Python interpreters that a run may choose, as a JSON object from name to path."""
    allowed_packages: str = "*"
    """The packages that a run may ask for, separated by commas; `*` is a wildcard. Empty: none."""
    package_index: str | None = None
    """The URL of the index that packages come from. Unset, pip's own configuration decides."""
    package_timeout: float = Field(300, gt=0, allow_inf_nan=False)
    """Seconds for installing one run's packages."""
    package_limit: ByteSize = Field(ByteSize(2 * GIB), gt=0)
    """Disk space for one run's packages, downloads included."""
    package_cache: Path = Field(default_factory=lambda: user_cache_path("gradblame") / "packages")
    """The folder that keeps installed packages for later runs."""
    package_cache_limit: ByteSize = Field(ByteSize(10 * GIB), gt=0)
    """The size past which the packages that have gone unused the longest are deleted."""
