"""How the inner loops are compiled, and kept for the next process."""

import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import update_wrapper
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, ParamSpec, TypeVar, cast

import platformdirs
import xxhash

from probescope.files import digest, drafted

P = ParamSpec("P")
R = TypeVar("R")

_OPTIONS = {"nogil": True, "fastmath": {"reassoc", "contract"}, "no_cfunc_wrapper": True}
_FOLDER_VARIABLE = "NUMBA_CACHE_DIR"
_CHECKSUM_BYTES = 16


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    """Compile on first call, free of the GIL, and with sums reordered so that they vectorise."""
    return cast(Callable[P, R], _Compiled(function))


class _Compiled:
    """Stands in for numba's dispatcher, so that only a call imports numba."""

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self.py_func = function
        self._made: Any = None
        self._lock = threading.Lock()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.dispatcher(*args, **kwargs)

    @property
    def dispatcher(self) -> Any:
        with self._lock:
            if self._made is None:
                from numba import njit

                self._made = njit(**_OPTIONS)(self.py_func)
                self._made._cache = _MachineCode(self.py_func)
            return self._made

    @property
    def _numba_type_(self) -> Any:
        """What numba asks of a function that compiled code calls."""
        return self.dispatcher._numba_type_


class _MachineCode:
    """One function's machine code: a file for each signature, named by all that went into it.

    numba's own cache misses a change to a callee in another file, and numbers its files, so that
    two processes can file different code under one name. The files are pickles, and so stay out
    of PROBESCOPE_CACHE, which people share. Any failure here only means compiling.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        own = platformdirs.user_cache_dir("probescope")
        self.cache_path = Path(os.environ.get(_FOLDER_VARIABLE) or own, "compiled")

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        with suppress(Exception):
            from numba.core.compiler import CompileResult

            stored = self._path(signature, context.codegen()).read_bytes()
            checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == xxhash.xxh3_128_digest(code):
                return CompileResult._rebuild(context, *pickle.loads(code))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):
            from numba.core.serialize import dumps

            if result.library.has_dynamic_globals:  # addresses in this process
                return
            code = dumps(result._reduce())
            self.cache_path.mkdir(0o700, parents=True, exist_ok=True)
            with drafted(self._path(signature, result.codegen)) as draft:
                draft.write_bytes(xxhash.xxh3_128_digest(code) + code)

    def _path(self, signature: Any, codegen: Any) -> Path:
        settings = {name: value for name, value in os.environ.items() if name.startswith("NUMBA_")}
        settings.pop(_FOLDER_VARIABLE, None)
        key = digest(
            list(_ingredients(self._function, set())),
            repr(signature),
            codegen.magic_tuple(),  # the processor
            [
                sys.version,
                *(sys.modules[name].__version__ for name in ("numba", "llvmlite", "numpy")),
            ],
            {name: sorted(on) if isinstance(on, set) else on for name, on in _OPTIONS.items()},
            settings,
        )
        return self.cache_path / f"{self._function.__name__}-{key}"


def _ingredients(value: Any, seen: set[FunctionType]) -> Iterator[str]:
    """A function as it is in memory, with the constants and functions that numba builds into it."""
    value = getattr(value, "py_func", value)
    if isinstance(value, ModuleType):
        yield value.__name__
    elif isinstance(value, CodeType):
        yield f"{value.co_code.hex()} {value.co_names} {value.co_varnames}"
        for constant in value.co_consts:
            yield from _ingredients(constant, seen)
    elif not isinstance(value, FunctionType):
        yield pickle.dumps(value).hex()
    else:
        yield f"{value.__module__}.{value.__qualname__}"
        if value not in seen:
            seen.add(value)
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            for part in (value.__code__, value.__defaults__, *cells, *_globals_read(value)):
                yield from _ingredients(part, seen)


def _globals_read(function: FunctionType) -> list[Any]:
    """Those read as `module.name` too, but for numpy's, which its version stands for."""
    codes, names = [function.__code__], list[str]()
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        names += code.co_names
    found = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [vars(m) for m in found if isinstance(m, ModuleType) and m.__name__ != "numpy"]
    return found + [module[name] for module in modules for name in names if name in module]
