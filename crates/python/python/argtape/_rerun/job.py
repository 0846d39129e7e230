"""What the processes tell each other, as JSON."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

#: The states of the random generators, by module.
RandomState = dict[str, Any]


def save_json(path: Path, value: Any) -> None:
    """Writes a dataclass at one stroke, since the process may die at any time."""
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(asdict(value), default=str), "utf-8")
    draft.replace(path)


@dataclass
class Failure:
    """How to make a failed test's run again."""

    kind: Literal["scene", "golden"]
    #: The scene's case, or the call of pypto-lib's harness, counted from 0.
    index: int
    #: The places of the weights among the program's tensors.
    weights: list[int]
    #: As the harness was about to make the inputs.
    state_at_inputs: RandomState
    #: As the test began.
    state_at_start: RandomState = field(default_factory=dict)
    #: The weights that have the dtype and the size of another.
    twins: list[int] = field(default_factory=list)
    case_name: str | None = None
    #: The test's file.
    path: str = ""
    #: The command line of a script, which runs without pytest.
    script: list[str] | None = None
    #: Whether the first run killed its process.
    has_crashed: bool = False

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Failure:
        return cls(**json.loads(text))


@dataclass
class Progress:
    """How far a second run got. It is saved at each change, since the process may die."""

    ended: Literal["passed", "failed"] | None = None
    #: The first line of why it failed.
    error: str = ""
    #: The names of the weights that the dump has no values for.
    left_out: list[str] = field(default_factory=list)
    #: What `argtape debug` needs to build the kernels, if there are any.
    kernel_flags: list[str] | None = None
    #: The inputs that are one number throughout, and those of them that were given other values.
    constants: list[str] = field(default_factory=list)
    varied: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class Job:
    """A second run. It lies in a scratch folder, which the run may use too."""

    scratch: Path
    folder: Path
    #: pytest's node id.
    test: str
    failure: Failure
    varies_constants: bool = False
    progress: Progress = field(default_factory=Progress)

    def save(self) -> None:
        save_json(self.scratch / "job.json", self)

    @classmethod
    def load(cls, scratch: Path) -> Job:
        saved = json.loads((scratch / "job.json").read_text("utf-8"))
        saved.update(failure=Failure(**saved["failure"]), progress=Progress(**saved["progress"]))
        return cls(**{**saved, "scratch": scratch, "folder": Path(saved["folder"])})

    def end(self, error: str | None) -> None:
        """The first ending counts: what a test does after its run is not the run's."""
        if self.progress.ended is None:
            self.progress.ended = "passed" if error is None else "failed"
            self.progress.error = (error or "").strip().partition("\n")[0]
            self.save()
