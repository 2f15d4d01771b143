"""docs/commands.md lists the whole public surface."""

import re
from pathlib import Path

import typer

import gradblame
from gradblame.cli.main import app

MANUAL = (Path(__file__).parents[2] / "docs" / "commands.md").read_text()


def test_every_command_option_and_function_is_listed():
    commands = typer.main.get_command(app).commands
    options = {name for command in commands.values() for p in command.params for name in p.opts}
    names = [f"gradblame {name}" for name in commands]
    names += [f"gradblame.{name}" for name in gradblame.__all__]
    names += [name for name in options if name.startswith("-")]
    assert [name for name in names if not re.search(re.escape(name) + r"(?![\w-])", MANUAL)] == []
