"""The decorator that compiles and caches every kernel of the package."""

import hashlib
import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, overload

import numba
from numba.core import caching, event
from numba.core.runtime import rtsys

from odavg_stream.core.linking import EntryCompiler, InnerCompiler, KernelCompiler, NoAliasCompiler

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from odavg_stream\.?([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@overload
def kernel[Function: Callable[..., Any]](function: Function, /) -> Function: ...
@overload
def kernel[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile a function with numba on its first call, and cache the result on disk.

    Kernels release the GIL and divide as NumPy does, without raising. `options` go to `numba.njit`,
    except `inner`: an inner kernel allocates nothing and is called only by other kernels, so it is
    compiled without reference counts or a Python wrapper, and cached only as part of its callers.
    It may declare `noalias`: that no two of its arguments overlap.
    An `entry` kernel is the root of a tree of inner ones. It allocates nothing and holds the GIL.
    """
    if function is None:
        return lambda function: kernel(function, **options)
    defaults: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    if options.pop("inner", False):
        defaults |= {"_nrt": False, "no_cpython_wrapper": True}
        pipeline = NoAliasCompiler if options.pop("noalias", False) else InnerCompiler
        return numba.njit(**defaults | options, pipeline_class=pipeline)(function)
    defaults["pipeline_class"] = KernelCompiler
    if options.pop("entry", False):
        defaults |= {"_nrt": False, "nogil": False, "pipeline_class": EntryCompiler}
    compiled = numba.njit(**defaults | options)(function)
    with suppress(RuntimeError):  # raised by numba for a function without a source file
        compiled._cache = _KernelCache(function)
    return compiled


class _VerifiedCacheFile(caching.IndexDataCacheFile):
    """The cache files of one kernel in one directory. A damaged file is a cache miss."""

    def _load_index(self) -> dict[Any, str]:
        with suppress(Exception):  # unpickling damaged data can raise any exception
            return dict(super()._load_index())
        return {}

    def load(self, key: Any) -> Any:
        with suppress(Exception):
            checksum, payload = super().load(key)
            if checksum == self._compute_checksum(payload):  # damaged machine code would crash
                stored_key, data = pickle.loads(payload)
                return data if stored_key == key else None

    def save(self, key: Any, data: Any) -> None:
        payload = self._dump((key, data))
        Path(self._cache_path).mkdir(parents=True, exist_ok=True)
        super().save(key, (self._compute_checksum(payload), payload))

    def _compute_checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(self._source_stamp + payload).digest()


class _ReadOnlyLocator(caching.InTreeCacheLocator):
    def ensure_cache_path(self) -> None:
        """Skip the write test, by which numba rejects the cache of a read-only installation."""


class _KernelCacheImpl(caching.CompileResultCacheImpl):
    _locator_classes = [_ReadOnlyLocator]  # noqa: RUF012


class _KernelCache(caching.FunctionCache):
    """Loads from the first directory that has the kernel, and saves to the first writable one.

    The directories are `NUMBA_CACHE_DIR` or else the package's, and then the user's cache. An entry
    also expires when an imported module changes, since callees are compiled into the kernel.
    """

    _impl_class = _KernelCacheImpl

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source = function.__code__.co_filename
        name, stamp = self._impl.filename_base, _hash_sources(Path(source))
        has_override = numba.config.CACHE_DIR  # type: ignore[attr-defined]
        first = caching.UserProvidedCacheLocator if has_override else caching.InTreeCacheLocator
        self._files = [
            _VerifiedCacheFile(locator(function, source).get_cache_path(), name, stamp)
            for locator in (first, caching.UserWideCacheLocator)
        ]

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Compiled code needs only the runtime. numba would import its whole compiler here,
        # which is a quarter of a command's startup time.
        rtsys.initialize(target_context)
        key = self._index_key(sig, target_context.codegen())
        for file in self._files:
            if (data := file.load(key)) is not None:
                return self._impl.rebuild(target_context, data)

    def save_overload(self, sig: Any, data: Any) -> None:
        if self._impl.check_cachable(data):
            key, reduced = self._index_key(sig, data.codegen), self._impl.reduce(data)
            for file in self._files:
                with suppress(OSError):  # a read-only or full disk only costs a later compile
                    return file.save(key, reduced)


@cache
def _hash_sources(path: Path) -> bytes:
    """Hash a source file and, recursively, its top-level imports from the package."""
    source = path.read_text(encoding="utf-8")
    digest = hashlib.sha256(source.encode())
    for module, names in _IMPORT.findall(source):
        directory = _PACKAGE.joinpath(*module.split("."))
        for imported in [directory] + [directory / name for name in re.findall(r"\w+", names)]:
            if imported.with_suffix(".py").is_file():
                digest.update(_hash_sources(imported.with_suffix(".py")))
    return digest.digest()


class _FirstCompileListener(event.Listener):
    def __init__(self, callback: Callable[[], object]) -> None:
        self._pending = [callback]

    def on_start(self, event: event.Event) -> None:
        if self._pending:
            self._pending.pop()()

    def on_end(self, event: event.Event) -> None:
        pass


@contextmanager
def on_first_compile(callback: Callable[[], object]) -> Iterator[None]:
    """Within the block, call `callback` once when a kernel that is not cached starts compiling."""
    with event.install_listener("numba:compile", _FirstCompileListener(callback)):
        yield
