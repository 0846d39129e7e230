"""Which variable gets a call's result. This needs no torch, so it can run on every version of Python."""

from __future__ import annotations

import sys
from typing import Any

import pytest
from argtape._recorder.bytecode import Code

MANY_NAMES = "".join(f"v{n} = {n}.5; " for n in range(300))

#: `probe()` and `value + value` note what is found for them.
CASES: list[tuple[str, dict[int | None, str]]] = [
    ("x = probe()", {None: "x"}),
    ("x: int = probe(1, dim=2)", {None: "x"}),
    ("x = probe(*[1], **{'a': 2})", {None: "x"}),
    ("größe = value + value", {None: "größe"}),
    ("x = value; x += value", {None: "x"}),
    ("x = y = probe()", {None: "x"}),
    ("x = probe(); y = x", {None: "x"}),
    ("len([x := probe()])", {None: "x"}),
    ("x = probe(); f = lambda: x", {None: "x"}),
    ("global g; g = probe()", {None: "g"}),
    ("value.hidden = probe()", {None: "value.hidden"}),
    ("value.hidden = value; value.hidden += value", {None: "hidden"}),
    ("x = probe() if value else 0", {None: "x"}),
    ("x = 0 if not value else probe()", {None: "x"}),
    ("for _ in 'a':\n  x = probe() if value else 0", {None: "x"}),
    ("x, y = probe(), value.other(1)", {None: "x"}),
    ("x, y = value.other(), probe()", {None: "y"}),
    ("x, y, z = value, probe(), str(value)", {None: "y"}),
    ("w, x, y, z = value, probe(), [], value", {None: "x"}),
    ("x, y = probe()", {0: "x", 1: "y"}),
    ("_, y = probe()", {1: "y"}),
    ("x = probe().indices", {1: "x"}),
    ("x = probe()[1]", {1: "x"}),
    ("x = probe().to(value.values, copy=False).contiguous()", {None: "x"}),
    ("x = probe().values.float()", {0: "x"}),
    (f"{MANY_NAMES}x = probe(v299, dim=v298)", {None: "x"}),
    ("probe()", {}),
    ("x = probe().other()", {}),
    ("x = probe().other", {}),
    ("x = str(probe())", {}),
    ("x = value.other(probe(), 1)", {}),
    ("x = value.to(probe())", {}),
    ("x = probe() * 2", {}),
    ("x = -probe()", {}),
    ("x = [probe()]", {}),
    ("x = probe(), 1", {}),
    ("x = probe() and 1", {}),
    ("x = 1 if probe() else 2", {}),
    ("x = [probe() for _ in 'a']", {}),
    ("x = {}; x[0] = probe()", {}),
    ("probe().hidden = 1", {}),
    ("probe(); x = 1", {}),
    ("for x in probe(): pass", {}),
]


class Value:
    def __init__(self) -> None:
        self.found: list[Any] = []
        self.values = self.indices = self

    def probe(self, *_: object, **__: object) -> Value:
        frame = sys._getframe(1)
        self.found.append(Code(frame.f_code).destination(frame.f_lasti))
        return self

    def other(self, *_: object, **__: object) -> Value:
        return self

    def __iter__(self) -> Any:
        return iter([self, self])

    __add__ = probe
    to = contiguous = float = __mul__ = __neg__ = __getitem__ = other


def run(source: str) -> list[Any]:
    value = Value()
    exec(source, {"probe": value.probe, "value": value})
    return value.found


@pytest.mark.parametrize(("statement", "names"), CASES, ids=[case[-40:] for case, _ in CASES])
def test_only_a_result_that_is_assigned_gets_a_name(statement: str, names: dict[int | None, str]) -> None:
    # Enough calls for the interpreter to specialise the function.
    body = statement.replace("\n", "\n ")
    found = run(statement) + run(f"def f(probe, value):\n {body}\nfor _ in range(20): f(probe, value)")
    assert [destination.names if destination else {} for destination in found] == [names] * 21


@pytest.mark.parametrize(
    ("expression", "returned"), [("probe()", True), ("probe().float()", True), ("probe(), 1", False)]
)
def test_a_result_that_is_returned_whole_is_followed(expression: str, returned: bool) -> None:
    (destination,) = run(f"def f(): return {expression}\nf()")
    assert bool(destination and destination.returned) == returned


def test_a_call_knows_whether_it_is_in_a_loop() -> None:
    found = run(
        "a = probe()\nfor _ in 'a':\n b = probe()\nwhile True:\n c = probe()\n if c: break\nd = probe()"
    )
    assert [destination.in_loop for destination in found] == [False, True, True, False]
