"""`pytest --argtape`. Every pytest run imports this file, so the work lies in `_rerun`, behind the flag."""

from __future__ import annotations

import os

import pytest

from ._rerun import JOB, SETTINGS


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("argtape", "finding the task that made a test fail")
    group.addoption(
        "--argtape",
        action="store_true",
        help="run each failed simpler or pypto-lib test again with a dump, and say which task went wrong",
    )
    group.addoption(
        "--argtape-dir",
        default="argtape-runs",
        metavar="DIR",
        help="where each failed test gets a folder (default: %(default)s)",
    )
    group.addoption(
        "--argtape-timeout",
        type=float,
        metavar="SECONDS",
        help="stop a second run after this long (default: 20 times the first, and at least 300)",
    )
    group.addoption(
        "--argtape-args",
        default="",
        metavar="ARGS",
        help="the arguments of pypto-lib's scripts, as in --argtape-args='-p a2a3sim'",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Starts before any conftest, which may import the harness that has to be watched."""
    options = early_config.known_args_namespace
    if JOB in os.environ:
        from ._rerun.second_run import SecondRun

        early_config.pluginmanager.register(SecondRun(os.environ.pop(JOB)), "argtape-second")
    elif options.argtape or SETTINGS in os.environ:
        from ._rerun.first_run import FirstRun

        early_config.pluginmanager.register(FirstRun(early_config), "argtape-first")
