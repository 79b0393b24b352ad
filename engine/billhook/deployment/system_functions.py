"""The library's only uses of the operating system and of CPU detection."""

from llvmlite import ir

from billhook.deployment.description import TargetName
from billhook.deployment.library_module import LibraryModule, emit_return, return_if
from billhook.kernels.ir_builder import Function
from billhook.kernels.values import I32, I64, Value

WINDOWS_IMPORTS = (
    "VirtualAlloc",
    "VirtualFree",
    "SwitchToThread",
    "CreateThread",
    "WaitForSingleObject",
    "CloseHandle",
)
CPU_REQUIREMENTS: dict[TargetName, str] = {
    "avx512": "AVX-512 with VNNI",
    "avx2": "AVX2 with FMA",
    "neon": "NEON with the dot-product extension",
}

_MEM_COMMIT_AND_RESERVE, _MEM_RELEASE, _PAGE_READWRITE, _INFINITE = 0x3000, 0x8000, 4, 0xFFFFFFFF
_AT_HWCAP = 16
_HWCAP_BITS = (8, 20)  # Atomics and the dot product.
_EBX, _ECX = 1, 2
# By CPUID leaf and register: the bits of x86-64-v3, and those that v4 and VNNI add.
_AVX2_BITS = {
    (1, _ECX): (12, 22, 23, 27, 28, 29),
    (7, _EBX): (3, 5, 8),
    (0x80000001, _ECX): (5,),
}
_AVX512_BITS = {(7, _EBX): (16, 17, 28, 30, 31), (7, _ECX): (11,)}
# In XCR0: the registers that the operating system saves.
_SAVED_STATE_BITS = {"avx2": (1, 2), "avx512": (1, 2, 5, 6, 7)}


def define_system_functions(library: LibraryModule) -> None:
    """Define allocate_zeroed, free_memory, yield_core, start_thread, join_thread, select_target."""
    is_windows = library.platform.is_windows
    with library.define_function("allocate_zeroed", 1) as f:
        [size] = f.arguments
        if is_windows:
            flags = (_MEM_COMMIT_AND_RESERVE, _PAGE_READWRITE)
            emit_return(f, library.call(f, "VirtualAlloc", 0, size, *flags))
        else:
            emit_return(f, library.call(f, "calloc", size, 1))
    with library.define_function("free_memory", 1) as f, f.if_then(~f.arguments[0].equals(0)):
        if is_windows:
            library.call(f, "VirtualFree", *f.arguments, 0, _MEM_RELEASE)
        else:
            library.call(f, "free", *f.arguments)
    with library.define_function("yield_core", 1) as f:
        library.call(f, "SwitchToThread" if is_windows else "usleep", 1)
    with library.define_function("start_thread", 3) as f:
        handle_address, function, argument = f.arguments
        if is_windows:
            f.store(library.call(f, "CreateThread", 0, 0, function, argument, 0, 0), handle_address)
        else:
            error = library.call(f, "pthread_create", handle_address, 0, function, argument)
            with f.if_then(~error.convert(I32).equals(0)):
                f.store_word(0, handle_address, 0)
    with library.define_function("join_thread", 1) as f, f.if_then(~f.arguments[0].equals(0)):
        if is_windows:
            library.call(f, "WaitForSingleObject", *f.arguments, _INFINITE)
            library.call(f, "CloseHandle", *f.arguments)
        else:
            library.call(f, "pthread_join", *f.arguments, 0)
    _define_target_selection(library)


def _define_target_selection(library: LibraryModule) -> None:
    """select_target() returns the index of the first target that the CPU supports, or -1."""
    with library.define_function("select_target", 0) as f:
        if not library.platform.is_x86:
            capabilities = library.call(f, "getauxval", _AT_HWCAP)
            emit_return(f, _has_bits(capabilities, _HWCAP_BITS).select(f.make_integer(0), -1))
            return
        # This comes first: it includes OSXSAVE, without which xgetbv faults.
        return_if(f, ~_has_cpuid_bits(f, _AVX2_BITS), -1)
        saved_state = _emit_assembly(f, "xgetbv", "={eax},={edx},{ecx}", 0)[0]
        for index, name in enumerate(library.platform.target_names):
            is_supported = _has_bits(saved_state, _SAVED_STATE_BITS[name])
            if name == "avx512":
                is_supported &= _has_cpuid_bits(f, _AVX512_BITS)
            return_if(f, is_supported, index)
        emit_return(f, -1)


def _has_cpuid_bits(f: Function, required: dict[tuple[int, int], tuple[int, ...]]) -> Value:
    result = f.make_integer(0).equals(0)
    for (leaf, register), bits in required.items():
        registers = _emit_assembly(f, "cpuid", "={eax},={ebx},={ecx},={edx},{eax},{ecx}", leaf, 0)
        result &= _has_bits(registers[register], bits)
    return result


def _has_bits(word: Value, bits: tuple[int, ...]) -> Value:
    mask = sum(1 << bit for bit in bits)
    return (word & mask).equals(mask)


def _emit_assembly(f: Function, instruction: str, constraints: str, *inputs: int) -> list[Value]:
    output_count = constraints.count("=")
    signature = ir.FunctionType(ir.LiteralStructType([I32] * output_count), [I32] * len(inputs))
    outputs = f.builder.asm(signature, instruction, constraints, list(map(I32, inputs)), True)
    registers = (f.builder.extract_value(outputs, index) for index in range(output_count))
    return [Value(f.builder, register).convert(I64, signed=False) for register in registers]
