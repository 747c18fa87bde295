"""Finds a kernel's machine code in memory or on disk, or else compiles it, and keeps it mapped.

Every use of LLVM happens under one lock, which a `fork` waits for.
"""

from __future__ import annotations

import itertools
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ndflow.compiler.llvm import cache, special
from ndflow.compiler.llvm.ir import SYMBOL
from ndflow.compiler.llvm.kernel import Kernel, Module, Product
from ndflow.compiler.llvm.nest import write_nest
from ndflow.compiler.llvm.product import write_product
from ndflow.compiler.llvm.target import Target, host_target, spell_out

__all__ = ["MachineCode", "Target", "assembly", "load", "statistics", "vector_bytes", "vector_registers"]

RECENT_KERNELS = 256
# A linker keeps 10 kB for each kernel that it ever held, until it and all its kernels are gone.
_KERNELS_PER_LINKER = 64
# llvmlite has none for Windows, whose older linker may put constants too far away for a short offset.
_HAS_JITLINK = os.name != "nt"


@dataclass
class Statistics:
    """How many kernels this process has compiled, and how many it took from the disk cache."""

    compiled: int = 0
    loaded_from_disk: int = 0


class MachineCode:
    """A kernel's C function, which stays at `address` for as long as this object lives."""

    __slots__ = ("__weakref__", "address")

    def __init__(self, address: int) -> None:
        self.address = address


statistics = Statistics()

_lock = threading.RLock()
_alive: weakref.WeakValueDictionary[tuple[Kernel | Module, Target], MachineCode] = (
    weakref.WeakValueDictionary()
)
_recent: OrderedDict[tuple[Kernel | Module, Target], MachineCode] = OrderedDict()
_unused_libraries: list[Any] = []
_library_numbers = itertools.count()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def load(kernels: Sequence[Kernel | Module], target: Target | None = None) -> list[MachineCode]:
    """The machine code of each kernel, for `target`, or else for NDFLOW_CPU, or else for this machine."""
    if not kernels:
        return []
    target = resolved(target)
    return [_load_one(kernel, target) for kernel in kernels]


def vector_bytes(target: Target | None = None) -> int:
    return resolved(target).vector_bytes


def vector_registers(target: Target | None = None) -> int:
    return resolved(target).vector_registers


def assembly(kernel: Kernel | Module, target: Target | None = None) -> str:
    """The kernel's instructions, for reading."""
    with _lock:
        return str(_compile(kernel, resolved(target), "emit_assembly"))


def _load_one(kernel: Kernel | Module, target: Target) -> MachineCode:
    entry = (kernel, target)
    with _lock:
        code = _alive.get(entry)
        if code is None:
            code = _alive[entry] = _link(_object_code(kernel, target))
        _recent[entry] = code
        _recent.move_to_end(entry)
        while len(_recent) > RECENT_KERNELS:
            _recent.popitem(last=False)
        _close_unused_libraries()
        return code


@lru_cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@lru_cache
def _host() -> Target:
    with _lock:
        llvm = _llvm()
        try:
            features = llvm.get_host_cpu_features().flatten()
        except RuntimeError:
            features = ""
        return host_target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def resolved(target: Target | None) -> Target:
    if target is None and (cpu := os.environ.get("NDFLOW_CPU")):
        target = Target(cpu)
    return _host() if target is None else spell_out(target, _host())


@lru_cache
def _machine(target: Target) -> Any:
    # The small code model addresses constants relative to the code, where the default takes a register.
    reloc, model = ("pic", "small") if _HAS_JITLINK else ("default", "jitdefault")
    return (
        _llvm()
        .Target.from_triple(_llvm().get_process_triple())
        .create_target_machine(target.cpu, target.features, opt=2, reloc=reloc, codemodel=model, jit=True)
    )


def _object_code(kernel: Kernel | Module, target: Target) -> bytes:
    llvm = _llvm()
    key = cache.make_key(kernel, target, llvm.get_process_triple(), llvm.llvm_version_info)
    code = cache.read(key)
    if code is not None:
        statistics.loaded_from_disk += 1
        return code
    code = bytes(_compile(kernel, target, "emit_object"))
    statistics.compiled += 1
    cache.write(key, code)
    return code


def _compile(kernel: Kernel | Module, target: Target, emit: str) -> Any:
    if isinstance(kernel, Module):
        text = kernel.text
    else:
        text = write_product(kernel, target) if isinstance(kernel, Product) else write_nest(kernel, target)
    llvm, machine = _llvm(), _machine(target)
    header = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    # A context never frees its constants, so each kernel gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(header + text, context) as module:
        module.verify()
        if isinstance(kernel, Module):
            options = llvm.create_pipeline_tuning_options(speed_level=2)
            options.loop_vectorization = options.slp_vectorization = True
            with llvm.create_pass_builder(machine, options) as passes:
                passes.getModulePassManager().run(module, passes)
        return getattr(machine, emit)(module)


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    # Unlike MCJIT, JITLink keeps code and constants close together and reports a failure without aborting.
    return _llvm().create_lljit_compiler(use_jit_link=_HAS_JITLINK)


def _link(object_code: bytes) -> MachineCode:
    builder = _llvm().JITLibraryBuilder().add_object_img(object_code).add_current_process()
    for name, address in special.symbols_in(object_code).items():
        builder.import_symbol(name, address)
    number = next(_library_numbers)
    library = builder.export_symbol(SYMBOL).link(_linker(number // _KERNELS_PER_LINKER), f"kernel{number}")
    code = MachineCode(library[SYMBOL])
    weakref.finalize(code, _retire, library).atexit = False
    return code


def _retire(library: Any) -> None:
    # The collector may call this in any thread and under any lock, so it must not wait.
    _unused_libraries.append(library)
    if _lock.acquire(blocking=False):
        try:
            _close_unused_libraries()
        finally:
            _lock.release()


def _close_unused_libraries() -> None:
    while _unused_libraries:
        _unused_libraries.pop().close()
