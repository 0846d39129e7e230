"""The work of `argtape.record`.

`recording` is a dispatch mode that makes a task of each operator that `selection` allows, and runs it through
`dispatch`. `slots` writes its tensors, which `tensors` describes and `storages` links to their writers.
`modules` finds the operator's module, and `callers` the user's line and, with `bytecode`, the variable.
"""
