"""The one kind of import rule that import-linter cannot state: a list of all that is allowed."""

import sys

import grimp
import pytest


@pytest.mark.parametrize(
    ("package", "allowed"),
    [
        # The probe touches NumPy only once torch has loaded it.
        ("gradblame.probe", {"torch", "numpy"}),
        ("gradblame.execution.programs", set()),
    ],
)
def test_code_that_runs_in_other_interpreters_needs_nothing_else(package, allowed):
    graph = grimp.build_graph("gradblame", include_external_packages=True, cache_dir=None)
    own = {package, *graph.find_descendants(package)}
    imported = {name for module in own for name in graph.find_modules_directly_imported_by(module)}
    assert imported - own - sys.stdlib_module_names <= allowed
