"""The plug-in in the user's own pytest run. It changes no test, and no test's outcome."""

from __future__ import annotations

import functools
import json
import os
import shlex
import shutil
import tempfile
import time
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from . import SETTINGS, crashes, goldens, randomness, scenes
from .explain import Explanation, Settings, explain
from .job import Failure, RandomState, save_json
from .script_tests import ScriptFile, ScriptTest, is_golden_script

#: The attribute of a report that has its `Failure`. xdist carries it from a worker to the controller.
_FAILURE = "argtape_failure"
#: Tells a worker of xdist where to leave its notes.
_NOTES = "argtape_notes"


class FirstRun:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._settings = _read_settings(config)
        self._harness = goldens.Harness()
        self._start: RandomState = {}
        self._start_time = 0.0
        self._scene: scenes.Watcher | None = None
        self._golden = goldens.Watcher()
        self._failed: list[pytest.TestReport] = []
        self._explained: list[tuple[pytest.TestReport, Explanation]] = []
        self._is_interrupted = False
        environment = pytest.MonkeyPatch()
        environment.setenv(SETTINGS, json.dumps([str(self._settings.root), self._settings.seconds]))
        config.add_cleanup(environment.undo)
        config.add_cleanup(self._harness.close)

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        """Comes before faulthandler's, which then prints its traceback and hands the signal on."""
        if hasattr(config, "workerinput"):
            self._notes = Path(config.workerinput[_NOTES])
            return
        self._notes = Path(tempfile.mkdtemp(prefix="argtape-"))
        terminal = os.dup(1)
        config.add_cleanup(lambda: os.close(terminal))
        config.add_cleanup(lambda: shutil.rmtree(self._notes, ignore_errors=True))
        crashes.outlive_crashes(crashes.own_note(self._notes), terminal)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_NOTES] = str(self._notes)

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        if note := crashes.note_of(self._notes, crashitem):
            setattr(report, _FAILURE, note.failure.to_json())
            report.duration = note.seconds()

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makemodule(self, module_path: Path, parent: pytest.Collector) -> ScriptFile | None:
        if parent.session.isinitpath(module_path) and is_golden_script(module_path):
            return ScriptFile.from_parent(parent, path=module_path)
        return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._start = randomness.state()
        self._start_time = time.monotonic()
        self._scene = None
        self._golden = goldens.Watcher(functools.partial(self._note, item))
        self._harness.listener = self._golden

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        if isinstance(item, pytest.Function) and scenes.is_scene(item.cls):
            self._scene = scenes.Watcher(item.instance, functools.partial(self._note, item))

    def _note(self, item: pytest.Item, running: Failure | None) -> None:
        """Says what has failed if the process dies now."""
        path = crashes.own_note(self._notes)
        if running is None:
            path.unlink(missing_ok=True)
        elif self._notes.is_dir():
            failure = replace(running, state_at_start=self._start, path=str(item.path))
            save_json(path, crashes.Note(item.nodeid, failure, self._settings, self._start_time))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        report = (yield).get_result()
        self._note(item, None)
        if not report.failed or call.excinfo is None or call.when == "teardown":
            return
        if isinstance(item, ScriptTest):
            failure = item.failure
        else:
            failure = self._scene.failure(call.excinfo.tb) if self._scene else self._golden.failure
            if failure is not None:
                failure.state_at_start = self._start
        if failure is not None:
            failure.path = str(item.path)
            setattr(report, _FAILURE, failure.to_json())

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._failed.append(report)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # xdist stops for `-x` with a subclass.
        self._is_interrupted = excinfo.type is KeyboardInterrupt

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        """By now the fixtures have given their devices back, and the failures are not printed yet."""
        if self._is_interrupted or hasattr(self._config, "workerinput"):
            return
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        for report in self._failed:
            if not hasattr(report, _FAILURE):
                continue
            if terminal is not None:
                terminal.write("" if self._explained else "\n")
                terminal.write(f"argtape: running {report.nodeid} again\n", flush=True)
            failure = Failure.from_json(getattr(report, _FAILURE))
            try:
                explanation = explain(report.nodeid, failure, report.duration, self._settings)
            except KeyboardInterrupt:
                return
            self._explained.append((report, explanation))
            if self._has_room(report):
                traceback: Any = report.longrepr
                traceback.addsection("argtape", explanation.text)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._failed or self._is_interrupted:
            return
        terminalreporter.section("argtape")
        for report, explanation in self._explained:
            terminalreporter.line(report.nodeid, bold=True)
            text = explanation.headline if self._has_room(report) else explanation.text
            for line in text.splitlines():
                terminalreporter.line(f"  {line}".rstrip())
        others = sum(not hasattr(report, _FAILURE) for report in self._failed)
        if others:
            terminalreporter.line(
                f"Not run again: {others} of the failures, which came from no case of a simpler scene "
                "and no run of pypto-lib's harness."
            )

    def _has_room(self, report: pytest.TestReport) -> bool:
        """Whether pytest prints a traceback that the answer can follow."""
        return hasattr(report.longrepr, "addsection") and self._config.option.tbstyle not in ("no", "line")


def _read_settings(config: pytest.Config) -> Settings:
    options = config.known_args_namespace
    cwd = config.invocation_params.dir
    args = [str(arg) for arg in config.invocation_params.args]
    if config.pluginmanager.has_plugin("capture"):
        # What a second run prints must reach its log before a crash.
        args.insert(args.index("--") if "--" in args else len(args), "--capture=no")
    if not options.argtape:
        root, seconds = json.loads(os.environ[SETTINGS])
        return Settings(Path(root), seconds, cwd, args)
    if options.argtape_timeout is not None and not options.argtape_timeout > 0:
        raise pytest.UsageError(f"--argtape-timeout must be above 0, but is {options.argtape_timeout:g}")
    try:
        shlex.split(options.argtape_args)
    except ValueError as error:
        raise pytest.UsageError(f"--argtape-args={options.argtape_args}: {error}") from error
    return Settings((cwd / options.argtape_dir).resolve(), options.argtape_timeout, cwd, args)
