"""The plug-in in a second run: pytest with the first run's arguments, cut down to one test."""

from __future__ import annotations

import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from . import goldens, randomness, scenes
from .job import Job

#: Options, by their `dest`, that would write over the first run's files, repeat or skip the test, move it
#: to another process, or wait for a key.
_OVERRIDES: dict[str, object] = {
    **dict.fromkeys(["xmlpath", "basetemp", "report_log", "htmlpath", "debug", "pastebin"]),
    **dict.fromkeys(["usepdb", "trace", "lf", "failedfirst", "stepwise", "stepwise_skip"], False),
    **dict.fromkeys(["looponfail", "json_report", "cacheclear", "stepwise_reset", "forked"], False),
    **dict.fromkeys(["numprocesses", "reruns", "timeout"], 0),
    "log_file": os.devnull,
    "dist": "no",
    "tx": [],
    "no_cov": True,
}


class SecondRun:
    def __init__(self, scratch: str) -> None:
        self._job = Job.load(Path(scratch))
        self._harness = goldens.Harness()
        self._scene: scenes.Dumper | None = None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, None]:
        for name, value in _OVERRIDES.items():
            if hasattr(config.option, name):
                setattr(config.option, name, value)
        config.args = [self._job.failure.path]
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        # `--lf` is to remember the first run, even if this one passes.
        last_failed = session.config.pluginmanager.get_plugin("lfplugin")
        if last_failed is not None:
            session.config.pluginmanager.unregister(last_failed)
        randomness.seed()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if item.nodeid == self._job.test][:1]
        if not items:
            self._job.end("pytest did not collect a test of that name again")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if self._job.failure.kind == "scene" and isinstance(item, pytest.Function):
            self._scene = scenes.Dumper(item.cls, self._job)
        else:
            self._harness.listener = goldens.Dumper(self._job)
        randomness.restore(self._job.failure.state_at_start)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        if self._scene is not None and isinstance(item, pytest.Function):
            self._scene.attach(item.instance)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        if call.excinfo is not None:
            self._job.end(call.excinfo.exconly())
        elif call.when == "call":
            self._job.end(None)
