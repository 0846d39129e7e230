"""Which operators a recording keeps."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase


class Patterns:
    """Each matches whole parts of a dotted name, as `mm` does of `aten.mm.default`, with `*` and `?`."""

    def __init__(self, keyword: str, given: str | Iterable[str] | None) -> None:
        patterns = [given] if isinstance(given, str) else None if given is None else list(given)
        if patterns is not None and not (patterns and all(isinstance(it, str) and it for it in patterns)):
            raise ValueError(f"{keyword} is a name or a list of names, not {given!r}")
        self.keyword = keyword
        self.given = patterns
        self._allowed: dict[str | None, bool] = {}
        self._matched: set[str] = set()

    def allows(self, name: str | None) -> bool:
        if self.given is None:
            return True
        if name not in self._allowed:
            matching = [it for it in self.given if name is not None and fnmatchcase(f".{name}.", f"*.{it}.*")]
            self._matched.update(matching)
            self._allowed[name] = bool(matching)
        return self._allowed[name]

    def unmatched(self) -> list[str]:
        return [pattern for pattern in self.given or () if pattern not in self._matched]
