"""Billhook's inference engine. See docs/engine.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from billhook.hardware import (
        cpu_architecture,
        cpu_avx2_compatible,
        cpu_avx512_compatible,
        cpu_details,
        cpu_neon_compatible,
        cpu_quantization_compatible,
        cpu_sve_compatible,
        cpu_vnni_compatible,
        print_hardware_capability,
    )
    from billhook.pipelines.pipeline import Pipeline
    from billhook.runtime.analysis import analyze_model, fallback_reasons
    from billhook.runtime.context import Context, Scheduler
    from billhook.runtime.engine import Engine, MultiModelEngine, benchmark_model, compile_model
    from billhook.runtime.results import BenchmarkResults
    from billhook.runtime.session import InferenceSession

__all__ = [
    "BenchmarkResults",
    "Context",
    "Engine",
    "InferenceSession",
    "MultiModelEngine",
    "Pipeline",
    "Scheduler",
    "analyze_model",
    "benchmark_model",
    "compile_model",
    "cpu_architecture",
    "cpu_avx2_compatible",
    "cpu_avx512_compatible",
    "cpu_details",
    "cpu_neon_compatible",
    "cpu_quantization_compatible",
    "cpu_sve_compatible",
    "cpu_vnni_compatible",
    "fallback_reasons",
    "print_hardware_capability",
]


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that importing a submodule does not load LLVM."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module_names = (
        "hardware",
        "runtime.results",
        "runtime.context",
        "runtime.engine",
        "runtime.session",
        "runtime.analysis",
        "pipelines.pipeline",
    )
    modules = (import_module(f"billhook.{module_name}") for module_name in module_names)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
