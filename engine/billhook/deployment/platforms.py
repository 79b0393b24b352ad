"""The operating systems and instruction sets that a library can be built for."""

import platform
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from billhook.deployment.description import OperatingSystem, TargetName
from billhook.errors import UserError
from billhook.kernels.target import CpuTarget, get_host_target

_AVX2_FEATURES = frozenset({"ssse3", "avx2", "fma"})
_AVX512_FEATURES = _AVX2_FEATURES | {"avx512f", "avx512bw", "avx512vl", "avx512vnni"}
# LLVM's CPU name and features. `cpu_detection` checks for all that they imply.
_CPUS: dict[TargetName, tuple[str, frozenset[str]]] = {
    "avx512": ("x86-64-v4", _AVX512_FEATURES),
    "avx2": ("x86-64-v3", _AVX2_FEATURES),
    "neon": ("generic", frozenset({"neon", "dotprod", "lse"})),
}


@dataclass(frozen=True)
class Platform:
    """An operating system, and the instruction sets of one architecture, fastest first."""

    operating_system: OperatingSystem
    target_names: tuple[TargetName, ...]

    @property
    def is_x86(self) -> bool:
        return "neon" not in self.target_names

    @property
    def is_windows(self) -> bool:
        return self.operating_system == "windows"

    @property
    def baseline_target(self) -> CpuTarget:
        """What any CPU of the architecture can run, for the code that chooses the kernels."""
        architecture = "x86_64" if self.is_x86 else "aarch64"
        triple = f"{architecture}-{'pc-windows' if self.is_windows else 'unknown-linux'}-gnu"
        return CpuTarget(triple, "x86-64" if self.is_x86 else "generic", frozenset())

    @property
    def targets(self) -> dict[TargetName, CpuTarget]:
        """The kernels' targets, tuned for the vendor of the compiling machine."""
        is_amd = self.is_x86 and get_host_target().has_free_indexed_addressing
        triple = self.baseline_target.triple
        return {name: CpuTarget(triple, *_CPUS[name], is_amd) for name in self.target_names}

    @property
    def runs_on_host(self) -> bool:
        features = get_host_target().features
        host_system = {"linux": "linux", "win32": "windows"}.get(sys.platform)
        is_supported = any(_CPUS[name][1] <= features for name in self.target_names)
        return self.operating_system == host_system and is_supported


def choose_platform(target_names: Sequence[str], operating_system: OperatingSystem) -> Platform:
    """Validate the options. No `target_names` means all for the host's architecture."""
    is_x86_host = platform.machine().lower() in ("x86_64", "amd64")
    requested = set(target_names or (("avx512", "avx2") if is_x86_host else ("neon",)))
    if unknown := requested - set(_CPUS):
        raise UserError(f"A target must be one of {', '.join(_CPUS)}, got {min(unknown)!r}.")
    if operating_system not in get_args(OperatingSystem):
        raise UserError(f"The operating system must be linux or windows, got {operating_system!r}.")
    if "neon" in requested and (len(requested) > 1 or operating_system != "linux"):
        raise UserError(
            "The target neon makes a library for Linux on Arm, so it cannot be combined with "
            f"{', '.join(sorted(requested - {'neon'})) or operating_system}. Compile twice."
        )
    if "neon" not in requested and not is_x86_host:
        raise UserError(f"Compiling for x86-64 needs an x86-64 machine, got {platform.machine()}.")
    return Platform(operating_system, tuple(name for name in _CPUS if name in requested))
