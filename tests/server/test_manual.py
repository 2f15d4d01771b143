"""The manual lists every setting, with its real default, and every route."""

import importlib
import re
from pathlib import Path

from pydantic import TypeAdapter
from pydantic_settings import BaseSettings

import gradblame
from gradblame.server.app import build_api

DOCS = Path(__file__).parent.parent.parent / "docs"
PACKAGE = Path(gradblame.__file__).parent
SOURCES = {path: path.read_text() for path in PACKAGE.rglob("*.py")}


def documented_defaults():
    rows = re.findall(
        r"^\| `(GRADBLAME_\w+)` \| (.+?) \|", (DOCS / "settings.md").read_text(), re.M
    )
    return dict(rows)


def declared_settings():
    for path, text in SOURCES.items():
        if "(BaseSettings)" in text:
            parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
            importlib.import_module(".".join(parts))
    kinds = [k for k in BaseSettings.__subclasses__() if k.__module__.startswith("gradblame.")]
    return {
        (kind.model_config["env_prefix"] + name).upper(): field
        for kind in kinds
        for name, field in kind.model_fields.items()
    }


def test_every_setting_is_documented():
    assert documented_defaults().keys() == declared_settings().keys()


def test_documented_defaults_are_the_real_ones():
    documented = documented_defaults()
    for name, field in declared_settings().items():
        if field.default_factory is None and field.default not in (None, []):
            written = documented[name].strip("`")
            assert TypeAdapter(field.annotation).validate_python(written) == field.default, name


def test_messages_and_pages_name_only_real_settings():
    texts = [*SOURCES.values(), *(path.read_text() for path in DOCS.glob("*.md"))]
    named = {name for text in texts for name in re.findall(r"\bGRADBLAME_[A-Z_]+", text)}
    assert named <= declared_settings().keys()


def test_every_route_is_documented():
    paths = build_api().openapi()["paths"]
    routes = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    manual = (DOCS / "http-api.md").read_text()
    documented = set(re.findall(r"^\| `([A-Z]+ /api/\S+)` \|", manual, re.M))
    assert documented == routes | {"GET /api/session/oidc"}
