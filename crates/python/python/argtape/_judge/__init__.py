"""Judging a recorded operator by torch.

`judge` is what the native module calls. `registry` finds the function, which may be one of `stand_ins`, and
`calls` its arguments, which `limits` checks. `reruns` computes the right result, `measure` weighs the error
against rounding, and `regions` says where it lies. `choices` allows what an operator may choose for itself,
`gradients` and `batches` read msprobe's ambiguous calls, and `unjudged` has the reasons for giving up.
"""
