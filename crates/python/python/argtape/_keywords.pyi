# The keywords of `Capture`'s methods, which are the flags of the commands. For type checkers only.

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict

from typing_extensions import TypeAlias

from ._capture import Capture

Path: TypeAlias = str | os.PathLike[str]
Ids: TypeAlias = int | str | Iterable[int | str] | None
Texts: TypeAlias = str | Iterable[str] | None
Kernels: TypeAlias = Path | Mapping[Any, Path] | Iterable[Path | Mapping[Any, Path]]

class Filters(TypedDict, total=False):
    task: Ids
    func: Ids
    slot: Ids
    stage: Texts
    role: Texts
    rank: Ids
    dispatch: Ids

class Rules(TypedDict, total=False):
    rtol: float | None
    atol: float | None
    exact: bool
    compare: Texts
    ignore: Texts
    rules: Path | None

class Comparing(Filters, Rules, total=False): ...

class Debugging(Rules, total=False):
    against: Capture | Path | None
    map: Texts
    ignore_pointers: bool
    steps: Path | None
    inputs: Path | Mapping[str, Any] | None
    cflags: Texts
    simpler: Path | None
    output: Path | None
    force: bool

class Diffing(Comparing, total=False):
    map: Texts
    ignore_pointers: bool

class Tracing(TypedDict, total=False):
    stage: Literal["before", "after"] | None
    element: int | Iterable[int] | None
    depth: int | None
    rank: int | None
    dispatch: int | None

class Verifying(Comparing, total=False):
    set_arg: Mapping[Any, Any] | None
    inputs: Path | Mapping[str, Any] | None
    shard: str | None
    slowest: int | None

class Replaying(Verifying, total=False):
    cflags: Texts
    simpler: Path | None
    partial: Texts
    zero_fill: bool
    strict: bool
    repeat: int
    chain: bool
    against: Capture | Path | None
    map: Texts
    shuffle: int | None
    timeout: float
    jobs: int | None
    steer: Path | None
