from .runner import Spec, run, run_jit

__all__ = ["Spec", "run", "run_jit"]
