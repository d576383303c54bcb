"""Compiling with numba: the decorators, their cache on disk, and the instructions that numba lacks."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

from fwfm.compiled.cache import KernelCache
from fwfm.compiled.target import choose_target

choose_target()

Function = TypeVar("Function", bound=Callable[..., Any])
STEP_OPTIONS = {"no_cfunc_wrapper": True, "no_cpython_wrapper": True, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the result on disk."""
    return _cached(function)


def threaded_kernel(function: Function) -> Function:
    """A `kernel` that lets other threads run meanwhile, so it must use no intrinsic that needs the GIL."""
    return _cached(function, nogil=True)


def bare_kernel(function: Function) -> Function:
    """A `threaded_kernel` that can make no arrays, as it counts no references: threads would contend."""
    return _cached(function, nogil=True, _nrt=False)


def bare_step(function: Function) -> Function:
    """A `step` of a `bare_kernel`."""
    return cast(Function, numba.njit(forceinline=True, _nrt=False, **STEP_OPTIONS)(function))


def _cached(function: Function, **options: bool) -> Function:
    compiled = numba.njit(no_cfunc_wrapper=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # no folder can hold a cache, so each start compiles
        KernelCache(function).attach_to(compiled)
    return cast(Function, compiled)


def step(function: Function) -> Function:
    """Compile a function that only kernels call. It must lie in the kernel's file, or in `fwfm.encoding`."""
    return cast(Function, numba.njit(forceinline=True, **STEP_OPTIONS)(function))


def large_step(function: Function) -> Function:
    """A `step` that is not inlined: copies are slow to compile, and crowd a hot loop's registers."""
    return cast(Function, numba.njit(**STEP_OPTIONS)(function))
