"""Every use of Triton's private API. CI runs this package's tests on the oldest and the newest supported release."""

from __future__ import annotations

import ast
import contextlib
import functools
import hashlib
import inspect
import linecache
import math
import os
import re
import subprocess
import sys
import tempfile
import textwrap
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module, reload
from pathlib import Path
from typing import TYPE_CHECKING, Any

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import jit
from triton.runtime.cache import FileCacheManager, triton_key

from tuner.measure.origins import is_platform
from tuner.measure.triton_api.interpreter import repair_interpreter

if TYPE_CHECKING:
    from tuner.space.archs import Arch

_PTX_VERSION = 87
_TENSOR_MEMORY_COLUMNS = 512
_JIT_OPTIONS = ("version", "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


def version() -> str:
    return str(triton.__version__)


def hash_installation_in_background() -> threading.Thread:
    """Triton hashes its own install before the first compile, which takes 0.4 s and needs no GIL."""
    thread = threading.Thread(target=triton_key)
    thread.start()
    return thread


def compile_environment() -> dict[str, str]:
    """The environment variables that change what the compiler produces."""
    return dict(import_module("triton._C.libtriton").get_cache_invalidating_env_vars())


def restart_as_interpreter() -> None:
    """Import Triton again with its interpreter on: its own library functions choose their kind at import."""
    os.environ["TRITON_INTERPRET"] = "1"
    for name in list(sys.modules):
        if name.partition(".")[0] == "triton" and not name.startswith("triton._C"):
            del sys.modules[name]
    reload(sys.modules[__name__])


class _OfflineDriver:
    def __init__(self, target: GPUTarget) -> None:
        self._target = target

    def get_current_device(self) -> str:
        return str(self._target)  # Kernels cache their binaries by device, so it must differ by target.

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        return self._target


def compile_for(arch: Arch) -> None:
    """Make Triton in this process compile for an arch, with no GPU."""
    backend, name = ("cuda", int(arch.name[2:])) if arch.name.startswith("sm") else ("hip", arch.name)
    triton.runtime.driver.set_active(_OfflineDriver(GPUTarget(backend, name, arch.warp_size)))
    compiler = triton.backends.backends["nvidia" if backend == "cuda" else "amd"].compiler
    original = _make_llir.setdefault(compiler, compiler.make_llir)

    def check(smem_bytes: int) -> None:
        if smem_bytes > arch.max_smem_bytes:
            raise Oversized(smem_bytes)

    def make_llir(self: Any, module: Any, metadata: dict[str, Any], *rest: Any) -> Any:
        if backend == "cuda":
            check(_smem_if_large(module, rest[-1], arch.max_smem_bytes))
        code = original(self, module, metadata, *rest) if backend == "cuda" else original(module, metadata, *rest)
        check(metadata["shared"])
        return code

    compiler.make_llir = make_llir  # On the class: Triton's own hook for stages would change the cache key.


_make_llir: dict[Any, Any] = {}


class Oversized(Exception):
    """A compile was stopped before its costly stages, as the kernel cannot fit in shared memory."""

    def __init__(self, smem_bytes: int) -> None:
        self.smem_bytes = smem_bytes


def _smem_if_large(module: Any, capability: int, limit: int) -> int:
    """Runs just the passes that allocate shared memory, on a copy. 0 where the buffers fit even side by side."""
    text = str(module)
    buffers = re.findall(r"ttg\.local_alloc.*-> !ttg\.memdesc<((?:\d+x)+)[a-z]+(\d+)", text)
    total = sum(math.prod(map(int, shape.split("x")[:-1])) * int(bits) // 8 for shape, bits in buffers)
    if total <= limit or "warp_specialize" in text or "tt.call" in text:
        return 0
    native = import_module("triton._C.libtriton")
    with tempfile.NamedTemporaryFile("w", suffix=".ttgir") as file:
        file.write(text)
        file.flush()
        copy = native.ir.parse_mlir_module(file.name, module.context)
    passes = native.ir.pass_manager(module.context)
    native.passes.ttgpuir.add_combine_tensor_select_and_if(passes)
    native.passes.ttgpuir.add_allocate_warp_groups(passes)
    native.passes.convert.add_scf_to_cf(passes)
    native.nvidia.passes.ttgpuir.add_allocate_shared_memory_nv(passes, capability, _PTX_VERSION)
    passes.run(copy, "shared_memory")
    return int(copy.get_int_attr("ttg.shared"))


def cache_root() -> Path:
    return Path(triton.knobs.cache.dir)


_open_cache_entry = FileCacheManager.__init__
_GROUP = "__grp__"
"""Starts the name of the file that makes an entry valid. It lists the others by their full paths."""


def watch_cache(note: Callable[[Path, bool], None]) -> None:
    """Tell `note` each folder of the disk cache that Triton opens, and whether that created it."""

    def open_entry(self: Any, key: str, override: bool = False, dump: bool = False) -> None:
        folder = cache_root() / key
        is_new = not folder.exists()
        _open_cache_entry(self, key, override=override, dump=dump)
        if not (override or dump):
            note(folder, is_new)

    FileCacheManager.__init__ = open_entry


def read_cached(key: str) -> dict[str, bytes]:
    files = (cache_root() / key).glob("[!.]*")
    return {file.name: file.read_bytes() for file in files if file.is_file()}


def write_cached(key: str, files: Mapping[str, bytes]) -> None:
    """Add what `read_cached` gave on another machine."""
    groups = [name for name in files if name.startswith(_GROUP)]
    entry = FileCacheManager(key)
    if not all(map(entry.has_file, groups)):
        paths = {name: entry.put(data, name) for name, data in files.items() if name not in groups}
        for name in groups:
            entry.put_group(name.removeprefix(_GROUP), paths)


def start_driver() -> None:
    """Have Triton build its C helper, which takes a second with an empty cache."""
    with contextlib.suppress(Exception):  # The first launch raises it again, where it can be reported.
        _ = triton.runtime.driver.active


def use_allocator(allocate: Callable[[int], Any]) -> None:
    """Kernels that make TMA descriptors on the device need scratch memory."""
    triton.set_allocator(lambda size, alignment, stream: allocate(size))


@dataclass(frozen=True)
class Launch:
    kernel: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    grid: tuple[int, ...]

    def compile(self) -> Any:
        return _jit_run(self.kernel, *self.args, grid=self.grid, warmup=True, **self.kwargs)

    def load(self) -> tuple[Any, Callable[..., Any], list[Any]]:
        """The compiled kernel, its own launcher, and the arguments that carry out this launch, less the stream.

        That launcher checks nothing, and takes an address in place of a tensor.
        """
        compiled = self.compile()
        launcher = compiled.run  # This loads the binary.
        place = (*(*self.grid, 1, 1)[:3], None, compiled.function)
        rest = (
            compiled.packed_metadata,
            None,
            None,
            None,
            *_named_arguments(self.kernel, self.args, self.kwargs).values(),
        )
        is_wrapper = version().startswith("3.6.") and type(launcher).__name__ == "CudaLauncher"
        if is_wrapper and not (launcher.global_scratch_size or launcher.profile_scratch_size):
            # All that it would add is a tenth of the call's time. Later releases pass their arguments on differently.
            options = (launcher.launch_cooperative_grid, launcher.launch_pdl, None, None)
            return compiled, launcher.launch, [*place, *options, *rest]
        return compiled, launcher, [*place, *rest]

    def runtime_arguments(self) -> list[Any]:
        """The arguments that are not compiled into the binary."""
        named = _named_arguments(self.kernel, self.args, self.kwargs)
        return [named[parameter.name] for parameter in self.kernel.params if not parameter.is_constexpr]


_jit_run = jit.JITFunction.run

STREAM_POSITION = 3
"""Among the arguments that `Launch.load` gives."""


def stream_getter(device: int | None) -> Callable[[], int]:
    return functools.partial(triton.runtime.driver.active.get_current_stream, device)


def is_interpreting() -> bool:
    return bool(triton.knobs.runtime.interpret)


def _named_arguments(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    signature = inspect.signature(kernel.fn)
    bound = signature.bind(*args, **{name: value for name, value in kwargs.items() if name in signature.parameters})
    bound.apply_defaults()
    return dict(bound.arguments)


def _kernel_class() -> Any:
    if is_interpreting():
        return import_module("triton.runtime.interpreter").InterpretedFunction
    return jit.JITFunction


@contextlib.contextmanager
def intercept(handle: Callable[[Launch, Callable[[], Any]], Any]) -> Iterator[None]:
    """Pass each launch to `handle`, with a function that would carry it out."""
    kind = _kernel_class()
    original = kind.run

    def run(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        proceed = functools.partial(original, kernel, *args, grid=grid, warmup=warmup, **kwargs)
        if warmup:
            return proceed()
        sizes = grid(_named_arguments(kernel, args, kwargs)) if callable(grid) else grid
        return handle(Launch(kernel, args, kwargs, tuple(int(size) for size in sizes)), proceed)

    kind.run = run
    try:
        yield
    finally:
        kind.run = original


@dataclass(frozen=True)
class Binary:
    digest: str
    smem_bytes: int
    registers: int | None
    spills: int | None
    cache_key: str = ""


def describe(compiled: Any) -> Binary:
    """What a compiled kernel needs, and a digest of its code and of the options that act at its launch."""
    metadata = compiled.metadata
    if "amdgcn" in compiled.asm:
        code = compiled.asm["amdgcn"]
        registers = _number(r"\.vgpr_count:\s*(\d+)", code)
        spills = _number(r"\.private_segment_fixed_size:\s*(\d+)", code)
    else:
        code = compiled.asm.get("ptx", compiled.hash)
        cubin = next(path for name, path in compiled.metadata_group.items() if name.endswith(".cubin"))
        tool = triton.knobs.nvidia.cuobjdump.path
        usage = subprocess.run([tool, "-res-usage", cubin], capture_output=True, text=True, check=False).stdout
        registers, spills = _number(r"REG:(\d+)", usage), _number(r"STACK:(\d+)", usage)
    late = ("shared", "num_warps", "num_ctas", "launch_pdl", "launch_cooperative_grid", "ptx_options")
    options = [getattr(metadata, name, None) for name in (*late, "enable_fp_fusion", "maxnreg")]
    key = Path(next(iter(compiled.metadata_group.values()))).parent.name
    return Binary(hashlib.sha256(f"{options}{code}".encode()).hexdigest(), metadata.shared, registers, spills, key)


def _number(pattern: str, text: str) -> int | None:
    found = re.search(pattern, text)
    return int(found[1]) if found else None


def excess(launch: Launch, compiled: Any | None, arch: Arch, smem_bytes: int = 0) -> str | None:
    """The limit of the arch that a launch exceeds. Triton itself checks these only when it loads a binary."""
    metadata = getattr(compiled, "metadata", None)
    warps = getattr(metadata, "num_warps", launch.kwargs.get("num_warps") or 1)
    for needed, limit, unit in (
        (warps * arch.warp_size, arch.max_threads, "threads"),
        (getattr(metadata, "shared", smem_bytes), arch.max_smem_bytes, "bytes of shared memory"),
        (getattr(metadata, "tmem_size", None) or 0, _TENSOR_MEMORY_COLUMNS, "columns of tensor memory"),
    ):
        if needed > limit:
            return f"needs {needed:,} {unit}; {arch.name} has {limit:,}"
    return None


def matrix_operand_types(compiled: Any) -> set[str]:
    """The types that a binary feeds to the matrix units: any of tf32, f16, bf16 and f8."""
    asm = getattr(compiled, "asm", {})
    instructions = set(re.findall(r"(?:mma|mfma)[._]\S+", asm.get("ptx") or asm.get("amdgcn") or ""))
    spellings = {"tf32": "[tx]f32", "f16": "(?<!b)f16", "bf16": "bf16|kind::f16", "f8": "e4m3|e5m2|fp8|bf8|f8f6f4"}
    return {name for name, pattern in spellings.items() if any(re.search(pattern, each) for each in instructions)}


def is_resource_error(error: BaseException) -> bool:
    return isinstance(error, triton.runtime.errors.OutOfResources)


def is_compiler_error(error: BaseException) -> bool:
    return isinstance(error, triton.compiler.errors.CompilationError | triton.runtime.errors.PTXASError)


def error_text(error: BaseException) -> str:
    """One line. A front-end error is a source listing, whose reason is in its innermost cause."""
    while is_compiler_error(error) and error.__cause__ is not None:
        error = error.__cause__
    text = " ".join(str(getattr(error, "error_message", None) or error).split())
    return ": ".join(filter(None, (type(error).__name__, text[:400])))


def is_kernel(value: object) -> bool:
    """True for what `triton.jit`, `gluon.jit` and `triton.constexpr_function` make."""
    return isinstance(value, jit.JITFunction | jit.ConstexprFunction) or (
        type(value).__name__ == "InterpretedFunction" and isinstance(value, jit.KernelInterface)
    )


def _source_lines(kernel: Any) -> tuple[list[str], int]:
    if hasattr(kernel, "raw_src"):
        return kernel.raw_src, kernel.starting_line_number
    return inspect.getsourcelines(kernel.fn)


def kernel_tree(kernel: Any) -> ast.FunctionDef:
    """A kernel's syntax tree, without its decorators."""
    source = getattr(kernel, "src", None) or textwrap.dedent("".join(_source_lines(kernel)[0]))
    tree = ast.parse(source).body[0]
    assert isinstance(tree, ast.FunctionDef)
    tree.decorator_list = []
    return tree


def kernel_options(kernel: Any) -> dict[str, Any]:
    given = getattr(kernel, "kwargs", None) or vars(kernel)
    return {name: given[name] for name in _JIT_OPTIONS if given.get(name)}


def reduce_kernel(kernel: Any) -> tuple[Any, ...]:
    """How to pickle a kernel: by name if it is torch's or Triton's own, else with its source.

    A notebook has that source in no file, and a library may take seconds to import, or define other constants where it
    sees no GPU.
    """
    module = sys.modules.get(kernel.fn.__module__)
    if module is not None and is_platform(module.__name__):
        found, depth = getattr(module, kernel.fn.__name__, None), 0
        while found is not None and found is not kernel:
            found, depth = getattr(found, "fn", None), depth + 1
        if found is not None:
            return _import_kernel, (module.__name__, kernel.fn.__name__, depth)
    if isinstance(kernel, jit.ConstexprFunction):
        decorator = "triton:constexpr_function"
    else:
        decorator = "triton.experimental.gluon:jit" if "Gluon" in type(kernel).__name__ else "triton:jit"
    # Triton also reads names in annotations and defaults, which the bytecode does not mention.
    scope = kernel.fn.__globals__
    names = {node.id for node in ast.walk(kernel_tree(kernel)) if isinstance(node, ast.Name)}
    names -= {*kernel.fn.__code__.co_varnames, *kernel.fn.__code__.co_freevars, kernel.fn.__name__}
    extra = {name: scope[name] for name in sorted(names) if name in scope}
    source = getattr(kernel, "src", None)
    place = (kernel.fn.__code__.co_filename, *_source_lines(kernel))
    return _rebuild_kernel, (decorator, kernel.fn, *place, source, extra, kernel_options(kernel))


def _import_kernel(module: str, name: str, depth: int) -> Any:
    return functools.reduce(getattr, ["fn"] * depth, getattr(import_module(module), name))


def _rebuild_kernel(
    decorator: str,
    fn: Any,
    file: str,
    lines: list[str],
    first_line: int,
    source: str | None,
    extra: dict[str, Any],
    options: dict[str, Any],
) -> Any:
    fn.__code__ = fn.__code__.replace(co_filename=file, co_firstlineno=first_line)  # cloudpickle drops the place.
    # A notebook's cell is in no file. Its other lines become statements, so that each kernel's block ends.
    text = linecache.getlines(file) + ["pass\n"] * (first_line + len(lines) - len(linecache.getlines(file)))
    text[first_line - 1 : first_line - 1 + len(lines)] = lines
    linecache.cache[file] = (0, None, text, file)  # With no modification time, it is never reloaded.
    fn.__globals__.update(extra)
    module, _, name = decorator.partition(":")
    kernel = getattr(import_module(module), name)(fn, **options)
    if source is not None and hasattr(kernel, "src"):
        kernel._unsafe_update_src(source)
    return kernel


if is_interpreting():
    repair_interpreter()
