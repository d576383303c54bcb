"""Compiling with numba: the two decorators, their cache on disk, and the instructions that numba lacks."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

from fwfm.compiled.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the result on disk."""
    compiled = numba.njit(no_cfunc_wrapper=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # no folder can hold a cache, so each start compiles
        KernelCache(function).attach_to(compiled)
    return cast(Function, compiled)


def step(function: Function) -> Function:
    """Compile a function that only kernels call. It must lie in the kernel's file, or in `fwfm.encoding`."""
    options = {"no_cfunc_wrapper": True, "no_cpython_wrapper": True, "error_model": "numpy"}
    return cast(Function, numba.njit(forceinline=True, **options)(function))
