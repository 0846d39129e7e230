"""pypto-lib's tests are scripts. One that is named on pytest's command line becomes a test."""

from __future__ import annotations

import ast
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from .job import Failure
from .process import describe_exit


def is_golden_script(path: Path) -> bool:
    """Whether the file uses the harness under `if __name__ == "__main__"`, and has no test of its own."""
    try:
        module = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return False
    imported = {node.module for node in ast.walk(module) if isinstance(node, ast.ImportFrom)}
    imported |= {it.name for node in ast.walk(module) if isinstance(node, ast.Import) for it in node.names}
    has_main = any(isinstance(node, ast.If) and "__main__" in ast.dump(node.test) for node in module.body)
    definitions = [node for node in module.body if isinstance(node, (ast.FunctionDef, ast.ClassDef))]
    # pypto-lib also names programs `test_...`, but compiles them with a decorator of `pl`.
    tests = [node for node in definitions if node.name.lower().startswith("test") and not _is_program(node)]
    return has_main and not tests and bool(imported & {"golden", "golden.runner"})


def _is_program(definition: ast.FunctionDef | ast.ClassDef) -> bool:
    return any(ast.unparse(it).startswith(("pl.", "pypto.")) for it in definition.decorator_list)


class ScriptFile(pytest.Module):
    def collect(self) -> list[pytest.Item]:
        return [ScriptTest.from_parent(self, name="main")]


class ScriptTest(pytest.Item):
    """Passes if the script exits with 0. It has its own process, since scripts reuse module names."""

    failure: Failure | None = None

    def runtest(self) -> None:
        command = [str(self.path), *shlex.split(self.config.getoption("argtape_args"))]
        with tempfile.TemporaryDirectory(prefix="argtape-") as scratch:
            note = Path(scratch, "failure.json")
            watched = [sys.executable, "-m", "argtape._rerun.script", "watch", str(note), *command]
            code = subprocess.run(watched, cwd=self.config.invocation_params.dir, check=False).returncode
            self.failure = Failure.from_json(note.read_text("utf-8")) if note.exists() else None
        if code != 0:
            pytest.fail(f"{self.path.name} ended with {describe_exit(code)}", pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.path.name
