"""Takes the place of a pytest that has crashed: `NOTE SIGNAL`. It explains the test, then dies alike."""

from __future__ import annotations

import resource
import shutil
import signal
import sys
from pathlib import Path

from .crashes import Note
from .explain import explain
from .process import describe_exit


def main(path: Path, number: int) -> None:
    note = Note.load(path)
    shutil.rmtree(path.parent)
    print(f"\nargtape: pytest died of {describe_exit(-number)}; running {note.test} again", flush=True)
    explanation = explain(note.test, note.failure, note.seconds(), note.settings)
    print(f"{' argtape ':-^80}\n{explanation.text}", flush=True)
    # A core of this process would show nothing of the crash.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
