"""Compiled kernels on disk. This is the only file that uses numba's internals.

numba's own cache fails on a damaged file or a full disk, cannot be read from a read-only installation, and
overlooks changes to the steps that a kernel takes from other files. Its entries are keyed by processor, so
code that was compiled for another one is never loaded.
"""

import inspect
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import caching
from numba.core.runtime import rtsys

PACKAGE = Path(__file__).parents[1]
SHARED_STEPS = (
    PACKAGE / "compiled/intrinsics.py",
    PACKAGE / "compiled/vectors.py",
    *sorted(PACKAGE.glob("encoding/*.py")),
)


@cache
def source_checksum(kernel_file: str) -> str:
    """Of all the source that a kernel in this file may be compiled from."""
    own_intrinsics = Path(kernel_file).parent.glob("intrinsics.py")
    sources = (path.read_bytes() for path in (Path(kernel_file), *own_intrinsics, *SHARED_STEPS))
    return f"{zlib.crc32(b''.join(sources)):08x}"


class PrecompiledLocator(caching.InTreeCacheLocator):  # type: ignore[misc]
    """The `__pycache__` of a read-only installation, if the kernel was compiled there beforehand."""

    @classmethod
    def from_function(cls, function: Any, file: str) -> "PrecompiledLocator | None":
        locator = cls(function, file)
        indexes = Path(locator.get_cache_path()).glob(f"*.{function.__name__}-{source_checksum(file)}-*.nbi")
        return locator if any(indexes) else None


class KernelFiles(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Where a kernel's files lie, and what they are called."""

    _locator_classes = (
        caching.UserProvidedCacheLocator,
        caching.InTreeCacheLocator,
        PrecompiledLocator,
        caching.UserWideCacheLocator,
    )

    def __init__(self, function: Any) -> None:
        self._checksum = source_checksum(inspect.getfile(function))
        super().__init__(function)

    def get_filename_base(self, name: str, abi_flags: str) -> str:
        return str(super().get_filename_base(f"{name}-{self._checksum}", abi_flags))


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """A cache whose failures cost only the time to compile."""

    _impl_class = KernelFiles

    def attach_to(self, dispatcher: Any) -> None:
        dispatcher._cache = self

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first import all that it can compile, SciPy included. Loading needs only its allocator.
        # A kernel that called `hash` on text would need `numba.cpython.hashing` imported too.
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except Exception:  # unpickling a damaged file can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # a full or read-only disk, or a damaged index that could not be replaced
            super().save_overload(signature, compiled)
