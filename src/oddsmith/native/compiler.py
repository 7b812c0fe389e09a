"""Numba's compiler, set to treat a kernel and all that it calls as one unit, as a C compiler treats a file.

Left to itself, Numba optimises each function that a kernel calls and makes machine code of it, even `min` and `int`.
Then it links them into their caller, and does both again. Here such a *callee* stops at LLVM's intermediate code. The
compiler is registered as a target of its own, so a user's own Numba code is compiled as usual.
"""

from functools import cached_property, partial
from typing import Any

from numba import types
from numba.core import compiler, target_extension, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import LoweringPass, register_pass
from numba.core.registry import CPUDispatcher

_TARGET = "oddsmith"
_WRAPPER = "_ZN7cpython"
# For parallel loops, `with` blocks, array expressions and annotated listings, none of which kernels have.
_NEEDLESS_PASSES = (
    untyped_passes.WithLifting,
    typed_passes.NopythonRewrites,
    typed_passes.AnnotateTypes,
    typed_passes.DumpParforDiagnostics,
)


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """As Numba does, but not for the wrapper that Python calls, nor for each function that is only declared."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not (function.is_declaration or function.name.startswith(_WRAPPER)):
                manager, builder = self._codegen._function_pass_manager()
                manager.run(function, builder)


class _CalleeLibrary(_KernelLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@register_pass(mutates_CFG=False, analysis_only=True)
class _AdmitCallee(LoweringPass):  # type: ignore[misc]
    """Lets callers link to a function that has no entry point. Its library stands in as the key."""

    _name = "oddsmith_admit_callee"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        state.cr = state.cr._replace(entry_point=state.library)
        state.targetctx.insert_user_function(state.library, state.cr.fndesc, [state.library])
        return False


class _Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        state, is_callee = self.state, self.state.flags.no_cpython_wrapper
        state.flags.no_compile, state.targetctx.target = is_callee, _Target
        library = _CalleeLibrary if is_callee else _KernelLibrary
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(state)
        manager.passes = [step for step in manager.passes if step[0] not in _NEEDLESS_PASSES]
        if is_callee:
            manager.add_pass(_AdmitCallee)
        manager.finalize()
        return [manager]


class _Callee(CPUDispatcher):  # type: ignore[misc]
    """A function that only kernels call."""

    def __init__(self, function: Any, **options: Any) -> None:
        options |= {"nopython": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        super().__init__(function, targetoptions=options, pipeline_class=_Pipeline)

    def add_overload(self, result: Any) -> None:
        self.overloads[tuple(result.signature.args)] = result


class Kernel(CPUDispatcher):  # type: ignore[misc]
    """A function that Python calls. Other kernels that call it get a copy of their own."""

    def __init__(self, function: Any, **options: Any) -> None:
        options |= {"nopython": True, "no_cfunc_wrapper": True}
        super().__init__(function, targetoptions=options, pipeline_class=_Pipeline)

    def compile(self, signature: Any) -> Any:
        with target_extension.target_override(_TARGET):
            return super().compile(signature)

    def _compilation_chain_init_hook(self) -> None:
        """Numba looks for extensions here, which takes time even if the kernel is cached. Compiling does so anyway."""

    @cached_property
    def _callee(self) -> _Callee:
        return _Callee(self.py_func, **self.targetoptions)

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self._callee)


class _Target(target_extension.CPU):  # type: ignore[misc]
    pass


target_extension.target_registry[_TARGET] = _Target
target_extension.dispatcher_registry[_Target] = _Callee
target_extension.jit_registry[_Target] = lambda **options: partial(_Callee, **options)
