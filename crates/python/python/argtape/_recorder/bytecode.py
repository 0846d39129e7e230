"""Where the result of a running instruction will go, read from the instructions after it.

A frame's variables are never looked at: before Python 3.13 that changes the dict which `locals()` gave
the program. An instruction that is not understood gives no name, never a guess.
"""

from __future__ import annotations

import bisect
import dis
from types import CodeType
from typing import NamedTuple

_STORES = {"STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF"}
_LOADS = {"LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF"}
_CONSTANTS = {"LOAD_CONST", "LOAD_SMALL_INT"}
_NO_WORK = {"EXTENDED_ARG", "NOP", "PRECALL", "KW_NAMES", "NOT_TAKEN"}
#: How the names start of instructions that replace their operands by one result.
_COMPUTING = ("CALL", "BINARY_", "INPLACE_", "UNARY_", "COMPARE_OP", "LOAD_ATTR")
#: And of those that only build values.
_BUILDING = ("LOAD_", "BUILD_", "PUSH_NULL", "LIST_", "DICT_")
#: Methods that return the tensor itself, and run no operator, when there is nothing to change.
_CONVERSIONS = {
    *("to", "type", "type_as", "contiguous", "flatten", "requires_grad_", "cpu", "cuda", "npu", "xpu"),
    *("float", "double", "half", "bfloat16", "long", "int", "short", "char", "byte", "bool"),
}
#: The fields of what `max`, `sort`, `topk` and the like return.
_FIELDS = {"values": 0, "indices": 1}
_MAX_STEPS = 200


class Destination(NamedTuple):
    """What becomes of a result."""

    #: The variable that gets the whole result (`None`), or those that get its parts (by position).
    names: dict[int | None, str]
    #: The function returns the whole result.
    returned: bool
    #: The result is made by the instructions from this offset up to `end`, such as `.exp().float()`.
    start: int
    end: int
    in_loop: bool


class _Result(NamedTuple):
    """The result on the value stack, or one part of it. Other values there are `None`."""

    part: int | None = None


class _Step(NamedTuple):
    name: str
    value: object
    offset: int
    #: How many values it adds to the stack.
    effect: int


def _steps(code: CodeType) -> list[_Step]:
    """The instructions, with those that do nothing merged into the next and fused ones taken apart."""
    steps = []
    offset, effect = None, 0
    for found in dis.get_instructions(code):
        offset = found.offset if offset is None else offset
        if found.opname != "EXTENDED_ARG":
            effect += dis.stack_effect(found.opcode, found.arg, jump=False)
        if found.opname in _NO_WORK:
            continue
        if found.opname in ("STORE_FAST_STORE_FAST", "STORE_FAST_LOAD_FAST"):
            steps.append(_Step("STORE_FAST", found.argval[0], offset, -1))
            steps.append(_Step(found.opname[len("STORE_FAST_") :], found.argval[1], offset, effect + 1))
        elif found.opname == "BINARY_OP" and found.argrepr == "[]":
            steps.append(_Step("BINARY_SUBSCR", None, offset, effect))
        else:
            steps.append(_Step(found.opname, found.argval, offset, effect))
        offset, effect = None, 0
    return steps


class Code:
    """One function's instructions."""

    def __init__(self, code: CodeType) -> None:
        self._steps = _steps(code)
        self._offsets = [step.offset for step in self._steps]
        jumps = [step for step in self._steps if "JUMP" in step.name and isinstance(step.value, int)]
        self._loops = [range(self._target(jump).offset, jump.offset) for jump in jumps]
        self._known: dict[int, Destination | None] = {}

    def destination(self, offset: int) -> Destination | None:
        """For a frame's `f_lasti`; `None` if the result is neither assigned nor returned."""
        if offset not in self._known:
            self._known[offset] = self._follow(self._index(offset))
        return self._known[offset]

    def _index(self, offset: int) -> int:
        return bisect.bisect_right(self._offsets, offset) - 1

    def _target(self, jump: _Step) -> _Step:
        assert isinstance(jump.value, int)
        return self._steps[self._index(jump.value)]

    def _follow(self, index: int) -> Destination | None:
        first = self._steps[index]
        if not first.name.startswith(_COMPUTING) or index + 1 == len(self._steps):
            return None
        walk = _Walk(self._steps, index + 1)
        for _ in range(_MAX_STEPS):
            step = self._steps[walk.index]
            if step.name in ("JUMP_FORWARD", "JUMP_ABSOLUTE"):
                walk.index = self._index(self._target(step).offset)
            elif not walk.advance():
                break
        if not walk.names and not walk.returned:
            return None
        in_loop = any(first.offset in loop for loop in self._loops)
        return Destination(walk.names, walk.returned, first.offset, walk.end, in_loop)


class _Walk:
    """Runs instructions on a stack that tells only the result from other values."""

    def __init__(self, steps: list[_Step], index: int) -> None:
        self.index = index
        self.names: dict[int | None, str] = {}
        self.returned = False
        self.end = steps[index].offset
        self._steps = steps
        self._stack: list[_Result | None] = [_Result()]

    def advance(self) -> bool:
        """Runs the next instruction, and tells whether there is more to find."""
        step = self._steps[self.index]
        self.index += 1
        if step.name == "RETURN_VALUE":
            self.returned = self._stack[-1] == _Result()
            return False
        if self.index == len(self._steps):
            return False
        understood = (
            self._store(step) or self._look_into(step) or self._rearrange(step) or self._compute(step)
        )
        return understood and any(value is not None for value in self._stack)

    def _reach(self, depth: int) -> None:
        """Makes room for the values that lay under the result."""
        self._stack[:0] = [None] * (depth - len(self._stack))

    def _store(self, step: _Step) -> bool:
        if step.name in _STORES:
            name = str(step.value)
        elif step.name == "STORE_ATTR" and self._stack[-1] is None:
            self._stack.pop()
            owner = self._steps[self.index - 2]
            name = f"{owner.value}.{step.value}" if owner.name in _LOADS else str(step.value)
        else:
            return False
        stored = self._stack.pop()
        # Tools that rewrite code, as pytest does an `assert`, add variables that the user cannot spell.
        if stored is not None and name != "_" and str(step.value).isidentifier():
            self.names.setdefault(stored.part, name)
        return True

    def _look_into(self, step: _Step) -> bool:
        """An attribute, an item or a method of the result."""
        top = self._stack[-1]
        if top is None:
            return False
        following = self._steps[self.index]
        is_attribute = step.name in ("LOAD_ATTR", "LOAD_METHOD")
        if is_attribute and step.value in _CONVERSIONS:
            if not self._skip_call(step.effect):
                return False
        elif is_attribute and top.part is None and step.value in _FIELDS:
            self._stack[-1] = _Result(_FIELDS[str(step.value)])
        elif step.name in _CONSTANTS and following.name == "BINARY_SUBSCR" and top.part is None:
            if type(step.value) is not int or step.value < 0:
                return False
            self._stack[-1] = _Result(step.value)
            self.index += 1
        else:
            return False
        self.end = self._steps[self.index].offset
        return True

    def _skip_call(self, above: int) -> bool:
        """Moves past the call of the method on top of the stack, which has `above` values over it."""
        for index in range(self.index, len(self._steps) - 1):
            step = self._steps[index]
            above += step.effect
            if step.name.startswith("CALL") and above == 0:
                self.index = index + 1
                return True
            if above < 0 or not step.name.startswith(_COMPUTING + _BUILDING):
                break
        return False

    def _rearrange(self, step: _Step) -> bool:
        stack = self._stack
        count = (
            step.value if isinstance(step.value, int) else {"ROT_TWO": 2, "ROT_THREE": 3}.get(step.name, 1)
        )
        following = self._steps[self.index]
        if step.name in ("DUP_TOP", "COPY"):
            self._reach(count)
            stack.append(stack[-count])
        elif step.name == "SWAP":
            self._reach(count)
            stack[-1], stack[-count] = stack[-count], stack[-1]
        elif step.name in ("ROT_TWO", "ROT_THREE"):
            self._reach(count)
            stack.insert(len(stack) - count, stack.pop())
        elif step.name == "BUILD_TUPLE" and (following.name, following.value) == ("UNPACK_SEQUENCE", count):
            self._reach(count)
            stack[len(stack) - count :] = reversed(stack[len(stack) - count :])
            self.index += 1
        elif step.name == "UNPACK_SEQUENCE":
            whole = stack.pop() == _Result()
            stack.extend(_Result(part) if whole else None for part in reversed(range(count)))
            if whole:
                self.end = following.offset
        else:
            return False
        return True

    def _compute(self, step: _Step) -> bool:
        """Any other work. It uses up the values that it takes, the result among them."""
        if not step.name.startswith(_COMPUTING + _BUILDING):
            return False
        only_pushes = step.name.startswith(("LOAD_", "PUSH_NULL"))
        if only_pushes and not step.name.startswith(("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER")):
            self._stack.extend([None] * step.effect)
            return True
        size = len(self._stack) + step.effect
        kept = max(0, min(size - 1, len(self._stack) - (0 if step.name.startswith("BUILD_") else 1)))
        self._stack[kept:] = [None] * (size - kept)
        return True
