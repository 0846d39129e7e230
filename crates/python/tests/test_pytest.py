"""`pytest --argtape`, on stand-ins for simpler and pypto-lib. Each second run costs an import of torch."""

from __future__ import annotations

import importlib
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from argtape._rerun import constants, folder, process, runtime
from conftest import run

STAND_INS = Path(__file__).with_name("stand_ins")
FOUND = r"Found: task 0x1, shift \(func 1\)"

SCENES = """
import os, signal
import chip, pytest, torch
from simpler.task_interface import ArgDirection as D
from simpler_setup import Args, SceneTestCase

def program(shift):
    source = str(chip.PROGRAM / "orchestration.cpp")
    entry = {"source": source, "function_name": "aicpu_orchestration_entry", "signature": [D.IN, D.IN, D.OUT]}
    return {"orchestration": entry, "incores": chip.kernels(shift)}

class Scene(SceneTestCase):
    CALLABLE = program("shift.c")
    CASES = [{"name": "only", "params": {"w": 64}}]

    def generate_args(self, params):
        args = Args(x=torch.randn(64), w=torch.randn(params["w"]), out=torch.zeros(64))
        if params.get("hides_bug"):
            args.w[60:] = 0
        with open("drawn.txt", "a") as drawn:
            print(type(self).__name__, params["w"], args.x[0].item(), file=drawn)
        return args

    def compute_golden(self, args, params):
        squares = args.x * args.x
        args.out[:] = squares + args.w[:64]
"""

GOLDEN = """
import sys, pytest, torch
from golden import Spec, run_jit

def reference(values):
    squares = values["x"] * values["x"]
    values["out"][:] = squares + values["w"][:64]

def check(shift, weights=64):
    specs = [Spec("x", [64], torch.randn), Spec("w", [weights], torch.randn)]
    specs.append(Spec("out", [64], is_output=True))
    return run_jit(shift, specs, golden_fn=reference).passed
"""


@pytest.fixture
def project(pytester: pytest.Pytester, monkeypatch: pytest.MonkeyPatch) -> pytest.Pytester:
    monkeypatch.setenv("PYTHONPATH", str(STAND_INS), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    return pytester


def test_a_failed_case_gets_an_answer_and_a_folder_that_repeats_it(project: pytest.Pytester) -> None:
    project.makepyfile(
        SCENES
        + """
class TestBug(Scene):
    CALLABLE = program("shift_bug.c")
    CASES = [
        {"name": "lucky", "params": {"w": 64, "hides_bug": True}},
        {"name": "../$(touch x) 'large'", "params": {"w": 1 << 20}},
    ]

class TestHealthy(Scene):
    pass

def test_something_else():
    assert False
"""
    )
    result = project.runpytest_subprocess("--argtape", "--junitxml=report.xml")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.re_match_lines(
        [
            "E .*not the golden",
            "-+ argtape -+",
            FOUND,
            r".*shift_bug\.c:8.*",
            "Large views of these weights were not dumped: w.",
            "Not run again: 1 of the failures.*",
        ]
    )
    assert (project.path / "report.xml").read_text().count("<testcase ") == 3

    drawn = (project.path / "drawn.txt").read_text().splitlines()
    assert len(drawn) == 4
    assert drawn[3] == drawn[1]

    (left,) = (project.path / "argtape-runs").glob("Test*")
    assert re.fullmatch(r"TestBug_touch_x_large_\d{8}_\d{6}", left.name)
    assert (left / "dfx_outputs/args_dump/args.bin").stat().st_size == 4 * 64 * 4
    x, w, out = (torch.load(left / "data" / name) for name in ["in/x.pt", "in/w.pt", "out/out.pt"])
    assert torch.equal(out, x * x + w[:64])

    (command,) = re.findall("To see this answer again: argtape (.*)", result.stdout.str())
    again = run(*shlex.split(command), cwd=project.path)
    assert again.returncode == 1
    assert again.stdout.strip().replace(f" at {project.path}/", " at ") in result.stdout.str()
    assert re.match(FOUND, run("debug", left).stdout)


def test_a_second_run_that_passes_or_dies_says_so(project: pytest.Pytester) -> None:
    project.makepyfile(
        SCENES
        + """
class TestFlaky(Scene):
    def after_run(self, args, is_dumped):
        args.out[0] += not is_dumped

class TestCrash(Scene):
    CALLABLE = program("shift_bug.c")

    def compute_golden(self, args, params):
        if os.path.exists("argtape-runs"):
            print("last words")
            os.kill(os.getpid(), signal.SIGKILL)
"""
    )
    result = project.runpytest_subprocess("--argtape", "--tb=no")
    result.assert_outcomes(failed=2)
    result.stdout.re_match_lines(
        [
            "  The second run of only passed.*",
            "  Clean.*",
            r"  The second run of only died, and left no dump: it ended with signal 9 \(Killed\).",
        ]
    )
    (log,) = project.path.glob("argtape-runs/TestCrash*/second-run.log")
    assert "last words" in log.read_text()
    assert (project.path / ".pytest_cache/v/cache/lastfailed").read_text().count("::test_run") == 2


def test_a_kernel_that_kills_pytest_gets_its_line(project: pytest.Pytester) -> None:
    project.makepyfile(SCENES + "class TestCrash(Scene):\n    CALLABLE = program('shift_crash.cpp')")
    result = project.runpytest_subprocess("--argtape")
    assert result.ret == -signal.SIGSEGV
    result.stdout.re_match_lines(
        [
            "argtape: pytest died of signal 11.*TestCrash::test_run again",
            FOUND,
            r".*shift_crash\.cpp:6.*",
            "In the second run a kernel crashed once.*",
        ]
    )


def test_a_crash_outside_a_case_is_left_alone(project: pytest.Pytester) -> None:
    project.makepyfile("import os\ndef test_aborts():\n    os.abort()")
    result = project.runpytest_subprocess("--argtape")
    assert result.ret == -signal.SIGABRT
    result.stdout.no_re_match_line("argtape:")
    assert "test_aborts" in result.stderr.str()


def test_constant_inputs_are_varied_where_they_hide_the_task(project: pytest.Pytester) -> None:
    project.makepyfile(
        SCENES
        + """
class TestConstants(Scene):
    CALLABLE = program("shift_bug.c")

    def generate_args(self, params):
        return Args(x=torch.full([64], 3.0), w=torch.full([64], 2.0), out=torch.zeros(64))
"""
    )
    result = project.runpytest_subprocess("--argtape")
    result.stdout.re_match_lines([FOUND, "Constants show .*: x, w."])
    assert len(list(project.path.glob("argtape-runs/Test*"))) == 1


def test_only_constants_that_the_golden_reads_in_full_are_varied(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.syspath_prepend(STAND_INS)
    names = ["read", "first_only", "written_in"]
    args = importlib.import_module("simpler_setup").Args(**{name: torch.full([8], 2.0) for name in names})
    args.out = torch.zeros(8)
    assert constants.vary(args, names, lambda it: it.out.copy_(it.read + it.first_only[0] + 2)) == ["read"]
    assert [constants.is_constant(getattr(args, name)) for name in names] == [False, True, True]
    assert (args.read - 2).abs().max() <= 0.5


def test_a_golden_test_is_explained_in_a_process_that_a_conftest_starts(project: pytest.Pytester) -> None:
    project.makeconftest(
        """
        import subprocess, sys

        def pytest_addoption(parser):
            parser.addoption("--child", action="store_true")

        def pytest_runtestloop(session):
            if not session.config.option.child:
                subprocess.run([sys.executable, "-m", "pytest", "--child"])
                return True
        """
    )
    project.makepyfile(
        GOLDEN
        + """
@pytest.mark.parametrize("shift", ["shift.c", "shift_bug.c"], ids=["good", "a::b/../[c] -k"])
def test_model(shift):
    assert check("shift.c")
    assert check(shift)
"""
    )
    result = project.runpytest_subprocess("--argtape", "--argtape-dir=kept here")
    result.stdout.re_match_lines(
        [FOUND, "To see this answer again: argtape debug 'kept here/test_model_a_b_c_k_"]
    )
    assert len(list(project.path.glob("kept here/test_*"))) == 1


def test_a_script_of_pypto_lib_is_a_test(project: pytest.Pytester) -> None:
    script = GOLDEN + "if __name__ == '__main__':\n    sys.exit(not check(sys.argv[2], 1 << 20))"
    project.makepyfile(model=script)
    result = project.runpytest_subprocess("--argtape", "model.py", "--argtape-args=-k shift_bug.c")
    result.assert_outcomes(failed=1)
    result.stdout.re_match_lines(["model.py ended with exit code 1", FOUND, "Large views.*: w."])
    (source,) = project.path.glob("argtape-runs/model_*/orchestration/*")
    assert source.read_text() == (STAND_INS / "program/orchestration.cpp").read_text()


def test_without_the_flag_nothing_is_loaded_or_left(project: pytest.Pytester) -> None:
    project.makepyfile(
        """
        import sys

        def test_modules():
            assert "argtape._pytest_plugin" in sys.modules
            assert not {"torch", "numpy", "argtape._rerun.first_run"} & set(sys.modules)

        def test_fails():
            assert False
        """
    )
    result = project.runpytest_subprocess()
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.no_re_match_line("=+ argtape")
    assert not (project.path / "argtape-runs").exists()


@pytest.mark.parametrize("option", ["--argtape-timeout=0", "--argtape-timeout=nan", "--argtape-args='"])
def test_a_bad_option_is_a_usage_error(project: pytest.Pytester, option: str) -> None:
    result = project.runpytest_subprocess("--argtape", option)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert option.partition("=")[0] in result.stderr.str()


def test_a_hung_run_is_stopped_with_its_children(tmp_path: Path) -> None:
    os.mkfifo(tmp_path / "alive")
    reader = os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK)
    command = ["sh", "-c", "sleep 600 > alive & wait"]
    ending = process.run(command, tmp_path, dict(os.environ), tmp_path / "log", 0.5)
    assert ending.startswith("it hung, and was stopped after 0.5 s")
    os.set_blocking(reader, True)
    assert os.read(reader, 1) == b""
    os.close(reader)


@pytest.mark.parametrize(
    ("weights", "shown_once", "marks"), [([1], [], "xx x-x xx"), ([0, 1], [0], "xx --x xx")]
)
def test_the_wrapper_marks_all_but_large_views_of_weights(
    tmp_path: Path, weights: list[int], shown_once: list[int], marks: str
) -> None:
    program = STAND_INS / "program"
    text = runtime.marking_source(
        program / "orchestration.cpp", "aicpu_orchestration_entry", weights, shown_once
    )
    assert text is not None
    (tmp_path / "marked.cpp").write_text(text)
    subprocess.run(["c++", "-std=c++17", "marked.cpp", program / "print_marks.cpp"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"], text=True).split() == marks.split()
    assert runtime.marking_source(Path('a"\n#error'), "entry", [1]) is None


def test_levels_have_the_numbers_of_the_installed_simpler(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    header = tmp_path / "src/common/platform/args_dump.h"
    header.parent.mkdir(parents=True)
    header.write_text("enum class Level { PARTIAL = 1, HYBRID = 2, FULL = 3 };")
    monkeypatch.setitem(sys.modules, "simpler_setup.environment", SimpleNamespace(PROJECT_ROOT=tmp_path))
    assert (runtime.level("hybrid"), runtime.level("full")) == (2, 3)
    assert runtime.kernel_flags() == ["--simpler", str(tmp_path)]


def test_no_folder_or_tensor_takes_the_place_of_another(tmp_path: Path) -> None:
    made = {folder.create(tmp_path, name) for name in ["a/b", "a b", "a/b", "..", "é" * 999, "x" * 999]}
    assert made == set(tmp_path.iterdir())
    assert len(made) == 6
    left = made.pop()
    folder.save_tensors(left, "in", {"../w": torch.ones(1), "_./w": torch.zeros(1)})
    assert sorted(torch.load(file).item() for file in left.glob("data/in/*.pt")) == [0, 1]
