"""The host's CPU, and the cores and memory that this process may use.

The `cpu_*` functions and `print_hardware_capability` have DeepSparse's names.
"""

import math
import os
import platform
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from billhook.errors import UserError

CGROUP_ROOT = Path("/sys/fs/cgroup")
CPU_ROOT = Path("/sys/devices/system/cpu")
ISA_VARIABLE = "BILLHOOK_ISA"

# The prefixes of the LLVM features that each x86 instruction set lacks, widest first.
_EXCLUDED_FEATURES = {
    "avx512": (),
    "avx2": ("avx512", "avx10", "amx"),
    "sse": ("avx", "amx", "fma", "f16c", "vaes", "vpclmul", "sha512", "sm3", "sm4", "xop"),
}


@dataclass(frozen=True)
class CpuArchitecture:
    """Cache sizes are in bytes, and None where the operating system does not report them."""

    vendor: str
    name: str
    isa: str
    """avx512, avx2, sse or neon."""
    vnni: bool
    num_cores: int
    """The physical cores that this process may use."""
    num_logical_cores: int
    l1_data_cache_size: int | None
    l2_cache_size: int | None
    l3_cache_size: int | None

    def __str__(self) -> str:
        return f"{self.name} ({self.isa}{', VNNI' if self.vnni else ''}, {self.num_cores} cores)"


def cpu_architecture() -> CpuArchitecture:
    """Describe the host's CPU, with the instruction set that the engine uses on it."""
    fields = dict(re.findall(r"(?m)^(.+?)\s*: (.*)$", _read_text(Path("/proc/cpuinfo"))))
    features = detect_cpu_features()
    return CpuArchitecture(
        vendor=fields.get("vendor_id", platform.machine()),
        name=fields.get("model name") or platform.processor() or platform.machine(),
        isa=get_isa_name(features),
        vnni=has_vnni(features),
        num_cores=count_available_cores(),
        num_logical_cores=psutil.cpu_count() or 1,
        l1_data_cache_size=_read_cache_size(1),
        l2_cache_size=_read_cache_size(2),
        l3_cache_size=_read_cache_size(3),
    )


def cpu_details() -> tuple[int, str, bool]:
    """Return the available physical cores, the instruction set, and whether it has VNNI."""
    cpu = cpu_architecture()
    return cpu.num_cores, cpu.isa, cpu.vnni


def cpu_avx2_compatible() -> bool:
    """Return whether the engine can use AVX2."""
    return "avx2" in detect_cpu_features()


def cpu_avx512_compatible() -> bool:
    """Return whether the engine can use AVX-512."""
    return get_isa_name(detect_cpu_features()) == "avx512"


def cpu_vnni_compatible() -> bool:
    """Return whether the engine can use VNNI at its full vector width."""
    return has_vnni(detect_cpu_features())


def cpu_neon_compatible() -> bool:
    """Return whether the engine can use NEON."""
    return "neon" in detect_cpu_features()


def cpu_sve_compatible() -> bool:
    """Return whether the CPU has SVE. The engine generates NEON for such CPUs."""
    return "sve" in detect_cpu_features()


def cpu_quantization_compatible() -> bool:
    """Return whether the CPU has the multiply-add instructions that make int8 faster than float."""
    return not detect_cpu_features().isdisjoint({"avx2", "dotprod"})


def print_hardware_capability() -> None:
    """Print the CPU, its caches, and which kinds of model the engine accelerates on it."""
    cpu = cpu_architecture()
    cache_sizes = (cpu.l1_data_cache_size, cpu.l2_cache_size, cpu.l3_cache_size)
    caches = (f"L{level} {size // 1024} KiB" for level, size in enumerate(cache_sizes, 1) if size)
    print(f"CPU: {cpu}")
    print(f"Caches: {', '.join(caches) or 'unknown'}")
    print(f"Sparse float32: accelerated with {cpu.isa}")
    print(f"Int8: {'accelerated' if cpu_quantization_compatible() else 'emulated'}")


@cache
def detect_cpu_features() -> frozenset[str]:
    """Return the host's features by their LLVM names, limited to `BILLHOOK_ISA` if that is set."""
    import llvmlite.binding as llvm  # Slow to load, and most importers only count cores.

    features = frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
    if platform.machine().lower() in ("aarch64", "arm64"):
        features |= {"neon"}  # Mandatory in AArch64, and LLVM lists it only on Linux.
    requested_isa = os.environ.get(ISA_VARIABLE)
    return restrict_features(features, requested_isa) if requested_isa else features


def restrict_features(features: frozenset[str], isa: str) -> frozenset[str]:
    """Return `features` without those beyond the instruction set `isa`, which they must include."""
    host_isa, x86_isas = get_isa_name(features), list(_EXCLUDED_FEATURES)
    supported = x86_isas[x86_isas.index(host_isa) :] if host_isa in x86_isas else [host_isa]
    if isa not in supported:
        raise UserError(f"{ISA_VARIABLE} must be one of {supported} on this CPU, got {isa!r}.")
    excluded = _EXCLUDED_FEATURES.get(isa, ())
    return frozenset(name for name in features if not name.startswith(excluded))


def get_isa_name(features: Collection[str]) -> str:
    """Return avx512, avx2, neon or sse for these LLVM `features`."""
    isas = {"avx512bw": "avx512", "avx2": "avx2", "neon": "neon"}
    return next((isa for feature, isa in isas.items() if feature in features), "sse")


def has_vnni(features: Collection[str]) -> bool:
    """Return whether `features` include VNNI for their widest vectors."""
    return {"avx512": "avx512vnni", "avx2": "avxvnni"}.get(get_isa_name(features)) in features


def count_available_cores() -> int:
    """Count the physical cores within the process's affinity and its container's quota."""
    core_count = sum(map(len, list_cores_by_numa_node())) or psutil.cpu_count(logical=False) or 1
    return max(1, int(min(core_count, read_cpu_quota(CGROUP_ROOT))))


def list_cores_by_numa_node() -> list[list[int]]:
    """Return one logical CPU of each physical core in the affinity mask. Empty except on Linux."""
    nodes: dict[str, dict[str, int]] = defaultdict(dict)
    for cpu in sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else ():
        directory = CPU_ROOT / f"cpu{cpu}"
        node = next((path.name for path in directory.glob("node*")), "")
        siblings = _read_text(directory / "topology/thread_siblings_list") or str(cpu)
        nodes[node].setdefault(siblings, cpu)
    return [list(cores.values()) for cores in nodes.values()]


def read_cpu_quota(cgroup_root: Path) -> float:
    """Return the CPU time, in cores, that this process's cgroup and its ancestors allow."""
    limits = [_read_text(path / "cpu.max").split() for path in _list_cgroups(cgroup_root, "")]
    limits += [
        [_read_text(path / f"cpu.cfs_{part}_us") for part in ("quota", "period")]
        for path in _list_cgroups(cgroup_root, "cpu")
    ]
    quotas = (int(limit[0]) / int(limit[1]) for limit in limits if limit and limit[0].isdigit())
    return min(quotas, default=math.inf)


def get_memory_limit(cgroup_root: Path = CGROUP_ROOT) -> int:
    """Return the bytes that this process may use: physical memory, or its cgroup's lower limit."""
    paths = [path / "memory.max" for path in _list_cgroups(cgroup_root, "")]
    paths += [path / "memory.limit_in_bytes" for path in _list_cgroups(cgroup_root, "memory")]
    limits = [int(text) for text in map(_read_text, paths) if text.isdigit()]
    return min([psutil.virtual_memory().total, *limits])


def _list_cgroups(cgroup_root: Path, controller: str) -> list[Path]:
    """Return this process's cgroup and its ancestors. An empty `controller` means cgroup v2."""
    entries = (line.split(":", 2) for line in _read_text(Path("/proc/self/cgroup")).splitlines())
    paths = (path for _, controllers, path in entries if controller in controllers.split(","))
    group = Path(next(paths, "").lstrip("/"))
    return [cgroup_root / controller / path for path in (group, *group.parents)]


def _read_cache_size(level: int) -> int | None:
    for directory in (CPU_ROOT / "cpu0/cache").glob("index*"):
        holds_data = _read_text(directory / "type") != "Instruction"
        if holds_data and _read_text(directory / "level") == str(level):
            return int(_read_text(directory / "size").removesuffix("K") or 0) * 1024 or None
    return None


def _read_text(path: Path) -> str:
    """Return "" for a missing file: these exist only on Linux, and not in every container."""
    with suppress(OSError):
        return path.read_text().strip()
    return ""
