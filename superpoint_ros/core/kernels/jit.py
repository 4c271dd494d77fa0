"""The decorators that compile kernels."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

from superpoint_ros.core.kernels.disk_cache import enable_disk_cache

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# Without Numba's runtime a kernel cannot allocate, and a slice costs no reference counting.
OPTIONS = {"_nrt": False, "error_model": "numpy"}
INLINED = {**OPTIONS, "forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile an entry point from Python. It releases the GIL.

    Its machine code is cached until a source file changes in its own directory or in this one.
    """
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **OPTIONS)(function)
    enable_disk_cache(dispatcher)
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """Compile a function that is inlined into kernels."""
    return cast(Function, numba.njit(**INLINED)(function))


def by_type(select_implementation: Callable[..., Callable[..., Any]]) -> Callable[..., Any]:
    """Compile an inlined function whose body `select_implementation` returns, given the argument types."""

    def stub(*_: object) -> None:
        raise TypeError(f"{select_implementation.__name__} runs only inside a kernel")

    numba.extending.overload(stub, jit_options=INLINED, strict=False)(select_implementation)
    return stub
