"""A disk cache for compiled kernels. This module alone uses Numba's private cache interface.

Numba's own cache raises or crashes on a damaged file, needs a writable directory, and misses a change to a function
that is inlined from another file (see "Caching limitations" in its manual). Remove this module when it no longer does.
"""

import contextlib
import hashlib
import pickle
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import caching, compiler, serialize
from numba.core.runtime import rtsys

from superpoint_ros.cache import get_cache_directory

DIGEST_BYTES = hashlib.sha256().digest_size


@cache
def _hash_sources(directory: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(directory.glob("*.py")))).hexdigest()[:12]


_config: Any = numba.config
KERNEL_CACHE = Path(_config.CACHE_DIR or get_cache_directory(), f"kernels-{_hash_sources(Path(__file__).parent)}")


class _KernelCache(caching.NullCache):  # type: ignore[misc]
    """One file for each signature: a SHA-256 digest, then the pickled machine code. A bad file is a cache miss."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"
        self._source_directory = Path(function.__code__.co_filename).parent

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        versions = sys.version_info[:2], numba.__version__, llvmlite.__version__, _config.BOUNDSCHECK
        key = signature, codegen.magic_tuple(), versions, _hash_sources(self._source_directory)
        return KERNEL_CACHE / f"{self._name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.nbc"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            content = self._get_path(sig, target_context.codegen()).read_bytes()
        except OSError:
            return None
        digest, payload = content[:DIGEST_BYTES], content[DIGEST_BYTES:]
        if digest != hashlib.sha256(payload).digest():
            return None
        rtsys.initialize(target_context)
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # its machine code holds addresses of this process
            return
        payload = serialize.dumps(cres._reduce())
        with contextlib.suppress(OSError):  # read-only or full: compile at each start
            KERNEL_CACHE.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=KERNEL_CACHE) as directory:
                temporary_path = Path(directory, "kernel")
                temporary_path.write_bytes(hashlib.sha256(payload).digest() + payload)
                temporary_path.replace(self._get_path(sig, cres.codegen))


def enable_disk_cache(dispatcher: Any) -> None:
    """Make a Numba dispatcher load and save its machine code in `KERNEL_CACHE`."""
    dispatcher._cache = _KernelCache(dispatcher.py_func)
