"""The compiler's passes, in order. The `billhook.compiler` logger dumps the IR after each."""

import logging
from collections.abc import Callable, Mapping, Sequence

from billhook.compiler.image import ProgramImage, build_image
from billhook.compiler.ir import Tensor, format_tensors
from billhook.compiler.passes.attention_fusion import fuse_attention
from billhook.compiler.passes.batch_split import split_batch
from billhook.compiler.passes.broadcast_sinking import sink_broadcasts
from billhook.compiler.passes.common_subexpressions import eliminate_common_subexpressions
from billhook.compiler.passes.fusion import fuse_tensors
from billhook.compiler.passes.gemm_prologue import fuse_gemm_prologues
from billhook.compiler.passes.slice_pushdown import push_down_slices
from billhook.compiler.passes.token_packing import pack_tokens
from billhook.compiler.schedule.in_place import reuse_operand_buffers
from billhook.compiler.schedule.input_elision import use_exact_input_copies
from billhook.compiler.schedule.output_elision import elide_output_copies
from billhook.compiler.schedule.scheduler import schedule_steps
from billhook.compiler.schedule.steps import StepSchedule, format_steps
from billhook.compiler.schedule.tiled_layout import apply_tiled_layout
from billhook.kernels.target import CpuTarget

type TensorPass = Callable[[Mapping[str, Tensor]], dict[str, Tensor]]
type StepPass = Callable[[StepSchedule], StepSchedule]

TENSOR_PASSES: tuple[TensorPass, ...] = (push_down_slices,)
SLICE_PASSES: tuple[TensorPass, ...] = (
    sink_broadcasts,
    eliminate_common_subexpressions,
    fuse_gemm_prologues,
    fuse_attention,
    pack_tokens,
)
"""These run after the batch is split, and their results can be neither sliced nor split."""
STEP_PASSES: tuple[StepPass, ...] = (
    elide_output_copies,
    use_exact_input_copies,
    apply_tiled_layout,
    reuse_operand_buffers,
)

_logger = logging.getLogger("billhook.compiler")


def compile_tensors(
    outputs: Mapping[str, Tensor], target: CpuTarget, thread_count: int
) -> ProgramImage:
    """Compile the lowered graph that ends in `outputs`, under the active trace."""
    _dump_ir("lowering", format_tensors, outputs)
    outputs, slice_count = split_batch(run_tensor_passes(TENSOR_PASSES, outputs), thread_count)
    _dump_ir(split_batch.__name__, format_tensors, outputs)
    outputs = run_tensor_passes(SLICE_PASSES, outputs)
    schedule = build_schedule(outputs, target, 1 if slice_count else thread_count)
    return build_image(schedule, slice_count)


def run_tensor_passes(
    passes: Sequence[TensorPass], outputs: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Run `passes` on the graph that ends in `outputs`."""
    for tensor_pass in passes:
        outputs = tensor_pass(outputs)
        _dump_ir(tensor_pass.__name__, format_tensors, outputs)
    return dict(outputs)


def build_schedule(
    outputs: Mapping[str, Tensor], target: CpuTarget, thread_count: int
) -> StepSchedule:
    """Fuse the optimized graph that ends in `outputs`, schedule it, and run `STEP_PASSES`."""
    fusion = fuse_tensors(list(outputs.values()))
    schedule = schedule_steps(fusion, outputs, target, thread_count)
    _dump_ir(schedule_steps.__name__, format_steps, schedule)
    for step_pass in STEP_PASSES:
        schedule = step_pass(schedule)
        _dump_ir(step_pass.__name__, format_steps, schedule)
    return schedule


def _dump_ir[T](pass_name: str, format_ir: Callable[[T], str], program: T) -> None:
    if _logger.isEnabledFor(logging.DEBUG):
        _logger.debug("IR after %s:\n%s", pass_name, format_ir(program))
