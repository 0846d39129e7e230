import sys
from typing import Any

import argtape
import numpy as np


def softmax(scores: Any, scale_bits: int) -> Any:
    s = np.full((16, 16), -np.inf, "f4")  # a sequence's last block is partly filled
    s[:, : scores.shape[1]] = scores * np.uint32(scale_bits & 0xFFFFFFFF).view("f4")
    p = np.exp(s - s.max(1, keepdims=True)).astype("bfloat16")
    return p, s.max(1), p.astype("f4").sum(1)


def update(m: Any, n: Any, o: Any, m0: Any, n0: Any, o0: Any, _out: Any, first: int, last: int) -> Any:
    if not first:  # fold this block's maximum, sum and output into the running ones
        p, q = np.exp(m0 - np.maximum(m0, m)), np.exp(m - np.maximum(m0, m))
        m, n, o = np.maximum(m0, m), p * n0 + q * n, o0 * p[:, None] + o * q[:, None]
    return (m, n, None, o / n[:, None]) if last else (m, n, o)


references: dict[str, Any] = {"SF": softmax, "UP": update}
references["QK"] = lambda q, k: q.astype("f4") @ k.astype("f4").T
references["PV"] = lambda p, v: p.astype("f4") @ v.astype("f4")
result = argtape.open(sys.argv[1]).verify(references)
print(result)
result.raise_if_bad()
