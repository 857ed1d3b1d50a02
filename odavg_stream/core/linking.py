"""Numba pipelines that optimize and assemble a call tree once, at its entry point.

By default numba links, optimizes and assembles every function together with all that it calls, so
a kernel at depth five is compiled five times. That was most of the time of a first run.
"""

from graphlib import TopologicalSorter
from types import SimpleNamespace
from typing import Any

from llvmlite.binding import Linkage
from numba.core import codegen, compiler

from odavg_stream.garbage import pause_garbage_collection


class _UnoptimizedLibrary(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _DeferredLibrary(_UnoptimizedLibrary):
    """Holds a function's unoptimized IR, to be linked into other libraries."""

    @property
    def codegen(self) -> Any:
        """What numba would give the function's environment to, which only a wrapper needs."""
        return SimpleNamespace(set_env=lambda name, environment: None)

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """Link all that the function calls, directly or not, each once and after its callers."""
        graph: dict[Any, list[Any]] = {}
        pending = [self]
        while pending:
            if (library := pending.pop()) not in graph:
                is_deferred = isinstance(library, _DeferredLibrary)
                graph[library] = library._linking_libraries if is_deferred else []
                pending += graph[library]
        libraries = reversed([*TopologicalSorter(graph).static_order()])
        module, *callees = map(codegen.JITCodeLibrary._get_module_for_linking, libraries)
        module = module.clone()
        for callee in callees:
            module.link_in(callee, preserve=True)
        return module

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _EntryLibrary(_UnoptimizedLibrary):
    def _optimize_final_module(self) -> None:
        """Skip numba's first pass, for reference counts, and vectorize unrolled loops too."""
        for function in self._final_module.functions:
            # Calls of a private function can be specialized. An internal one would keep its
            # symbol, to which the JIT would bind other libraries' calls with the old signature.
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.private
                is_kernel = function.name.startswith("_ZN12odavg_stream")
                if is_kernel and not any(b"alwaysinline" in a for a in function.attributes):
                    function.add_function_attribute("noinline")  # one huge function compiles slowly
        passes, builder = self._codegen._module_pass_manager(slp_vectorize=True)
        passes.run(self._final_module, builder)


class KernelCompiler(compiler.Compiler):
    """The default `pipeline_class`. The compiler's objects make garbage collections slow."""

    def compile_extra(self, func: Any) -> Any:
        with pause_garbage_collection():
            return super().compile_extra(func)


class InnerCompiler(KernelCompiler):
    """That of a kernel that only other kernels call."""

    library_class: Any = _DeferredLibrary

    def compile_extra(self, func: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)


class NoAliasCompiler(InnerCompiler):
    """That of an inner kernel whose arguments never overlap, which vectorizes without checks."""

    def compile_extra(self, func: Any) -> Any:
        self.state.flags.noalias = True
        return super().compile_extra(func)


class EntryCompiler(InnerCompiler):
    """That of a kernel that Python calls, and that calls only inner kernels."""

    library_class = _EntryLibrary
