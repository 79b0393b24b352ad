"""The instruction set that kernels are generated for."""

from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from billhook.hardware import detect_cpu_features, get_isa_name, has_vnni


@dataclass(frozen=True)
class CpuTarget:
    """A CPU as LLVM names it. Everything that differs between CPUs is derived here."""

    triple: str
    cpu: str
    features: frozenset[str]
    is_tuned_for_amd: bool = False
    """For a generic `cpu`, whose features do not reveal the vendor."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def lane_count(self) -> int:
        """The floats in one vector register."""
        return {"avx512": 16, "avx2": 8}.get(get_isa_name(self.features), 4)

    @property
    def register_count(self) -> int:
        return 16 if self.is_x86 and self.lane_count < 16 else 32

    @property
    def has_masks(self) -> bool:
        """Whether there are registers with a bit for each lane, and masked stores are cheap."""
        return self.lane_count == 16

    @property
    def has_free_indexed_addressing(self) -> bool:
        """Whether base + index addressing is free, as on AMD. Intel needs an extra micro-op."""
        return self.is_tuned_for_amd or "sse4a" in self.features

    @property
    def has_vnni(self) -> bool:
        return has_vnni(self.features)

    @property
    def accumulates_in_int16(self) -> bool:
        """Whether int8 multiplications are fastest when accumulated in 16 bits first."""
        return "ssse3" in self.features and not self.has_vnni

    def __repr__(self) -> str:
        return f"{self.triple} {self.cpu} {sorted(self.features)} {self.is_tuned_for_amd}"


@cache
def get_host_target() -> CpuTarget:
    """Return the target of this machine, within the limit of `BILLHOOK_ISA`."""
    return CpuTarget(llvm.get_process_triple(), llvm.get_host_cpu_name(), detect_cpu_features())
