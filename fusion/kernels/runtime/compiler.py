"""numba's compiler, without the work that kernels do not need, which is most of its time.

numba optimises each function and generates its machine code, and does both again inside every
caller up the chain. Only entries ever run, so here an inner kernel stays as LLVM instructions, and
each entry links in those that it reaches and is optimised once.
"""

import gc
from collections.abc import Callable
from typing import Any

from llvmlite import binding as llvm
from numba import types
from numba.core import event, ir, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, Flags, compile_extra
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.registry import cpu_target
from numba.cpython.builtins import cast_int, max_vararg, min_vararg
from numba.extending import intrinsic, models, register_model


class _Unoptimised(JITCodeLibrary):  # type: ignore[misc]
    """An inner kernel's instructions. They never become machine code by themselves."""

    def add_llvm_module(self, module: Any) -> None:
        self._final_module.link_in(module)

    def finalize(self) -> None:
        self._finalized = True


class _Linked(_Unoptimised):
    """An entry with every kernel that it reaches."""

    def finalize(self) -> None:
        module = self._final_module
        exported = {symbol.name for symbol in _definitions(module)}
        for library in _reached(self, {}):
            is_inner = isinstance(library, _Unoptimised)
            code = library._final_module if is_inner else library._get_module_for_linking()
            module.link_in(code, preserve=True)
        for symbol in _definitions(module):
            if symbol.name not in exported:
                symbol.linkage = llvm.Linkage.internal
        passes, builder = self._codegen._module_pass_manager(opt=2)
        passes.run(module, builder)
        self._finalize_final_module()


def _definitions(module: Any) -> list[Any]:
    symbols = *module.functions, *module.global_variables
    return [symbol for symbol in symbols if not symbol.is_declaration]


def _reached(library: Any, found: dict[Any, None]) -> dict[Any, None]:
    """The libraries that one calls, directly or not, each once and in a fixed order."""
    for called in library._linking_libraries:
        if called not in found:
            found[called] = None
            if isinstance(called, _Unoptimised):
                _reached(called, found)
    return found


def _extreme(of_tuple: Any) -> Any:
    """`min` or `max` of several numbers or of one tuple, from numba's form for a tuple."""

    def define(typing_context: Any, *kinds: Any) -> Any:
        packed = types.StarArgTuple.from_types(kinds)
        inner, generate_inner = of_tuple._defn(typing_context, packed if kinds[1:] else kinds[0])

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            numbers = values[0] if kinds[1:] else builder.extract_value(values[0], 0)
            return generate_inner(context, builder, inner, [numbers])

        return inner.return_type(packed), generate

    return intrinsic(define)


_BUILTINS = {min: _extreme(min_vararg), max: _extreme(max_vararg), int: cast_int}


@register_pass(mutates_CFG=False, analysis_only=False)
class _InlineBuiltins(FunctionPass):  # type: ignore[misc]
    """numba compiles a function for each signature of `min`, `max` and `int`. Use their bodies."""

    _name = "dsfusion_inline_builtins"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for assignment in block.find_insts(ir.Assign):
                loaded = assignment.value
                if isinstance(loaded, ir.Global) and callable(loaded.value):
                    loaded.value = _BUILTINS.get(loaded.value, loaded.value)
        return True


_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    _InlineBuiltins,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)
"""Left out are those for closures, `with`, `raise`, array expressions and dead branches."""


class _Passes(PassManager):  # type: ignore[misc]
    """Runs passes without numba's events, which spell out every record's layout each time."""

    def _runPass(self, index: int, step: Any, state: Any) -> None:
        step.run_pass(state)

    def run(self, state: Any) -> None:
        """Nearly all that the compiler allocates stays in use, so it pauses the collector."""
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            super().run(state)
        finally:
            if was_collecting:
                gc.enable()


class _Typing:
    """A typing context that remembers each call's signature. numba tries every overload again."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._signatures: dict[Any, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, kinds: Any, named: Any) -> Any:
        call = function, tuple(kinds), tuple(dict(named).items())
        if call not in self._signatures:
            self._signatures[call] = self._context.resolve_function_type(function, kinds, named)
        return self._signatures[call]


_TYPING = _Typing(cpu_target.typing_context)


class EntryCompiler(CompilerBase):  # type: ignore[misc]
    """Compiles a function that Python calls, or that is called by address."""

    library_class: type = _Linked

    def define_pipelines(self) -> list[Any]:
        state = self.state
        state.typingctx = _TYPING
        state.library = self.library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        manager = _Passes("kernel")
        for step in _PASSES:
            manager.add_pass(step)
        manager.finalize()
        return [manager]


class _InnerCompiler(EntryCompiler):
    """Compiles a function that only other kernels call."""

    library_class = _Unoptimised


class InnerKernel(types.Callable, types.Dummy):  # type: ignore[misc]
    """The numba type of a function that only other kernels call."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(f"{function.__module__}.{function.__qualname__}")
        self.py_func, self._options = function, options
        self._compiled: dict[tuple[Any, ...], Any] = {}

    @property
    def key(self) -> Any:
        return self.py_func

    def get_call_type(self, context: Any, kinds: Any, named: Any) -> Any:
        # Or it would be compiled again for each constant that it is called with.
        kinds = tuple(map(types.unliteral, kinds))
        if kinds not in self._compiled:
            self._compiled[kinds] = self._compile(kinds)
        return self._compiled[kinds].signature

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [compiled.signature for compiled in self._compiled.values()], True

    def get_impl_key(self, signature: Any) -> Any:
        return self

    def _compile(self, kinds: tuple[Any, ...]) -> Any:
        flags = cpu_target.options.parse_as_flags(Flags(), self._options)
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.enable_pyobject = False
        typing, target = cpu_target.typing_context, cpu_target.target_context
        with event.trigger_event("numba:compile", data={"dispatcher": self, "args": kinds}):
            compiled = compile_extra(
                typing, target, self.py_func, kinds, None, flags, {}, pipeline_class=_InnerCompiler
            )
        target.insert_user_function(self, compiled.fndesc, [compiled.library])
        return compiled


register_model(InnerKernel)(models.OpaqueModel)
