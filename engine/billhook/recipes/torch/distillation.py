"""Knowledge distillation (Hinton et al., 2015) as SparseML's `!DistillationModifier` defines it.

The loss is `(1 - hardness) * task loss + hardness * temperature² * KL(teacher || student)`.
"""

from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import torch
from torch import nn

from billhook.errors import UserError
from billhook.recipes.modifiers import Distillation

_IGNORED_LABEL = -100


class Distiller:
    """Runs `teacher` on the inputs of each training forward pass of `student`."""

    def __init__(
        self, modifiers: Sequence[Distillation], student: nn.Module, teacher: nn.Module
    ) -> None:
        if not set(teacher.parameters()).isdisjoint(student.parameters()):
            raise UserError(
                "teacher shares parameters with the model. Pass a copy of the dense model, "
                "such as copy.deepcopy(model)."
            )
        self._modifiers, self._student, self._teacher = modifiers, student, teacher
        self._active: Distillation | None = None
        self._pending_loss: torch.Tensor | None = None
        self._is_mixed = False

    def attach(self) -> Any:
        """Register the forward hook, and return its handle."""
        self._teacher.eval()
        return self._student.register_forward_hook(self._compare_outputs, with_kwargs=True)

    def set_epoch(self, epoch: float) -> None:
        """Select the modifier for the following forward passes."""
        self._active = next((item for item in self._modifiers if item.is_active(epoch)), None)
        self._pending_loss, self._is_mixed = None, False

    def mix_loss(self, task_loss: torch.Tensor) -> torch.Tensor:
        """Return `task_loss` combined with the distillation loss of the last forward pass."""
        if self._active is None or self._pending_loss is None:
            return task_loss
        hardness, distillation_loss = self._active.hardness, self._pending_loss
        self._pending_loss, self._is_mixed = None, True
        return (1 - hardness) * task_loss + hardness * distillation_loss

    def require_mixed_loss(self) -> None:
        """Raise a UserError if a forward pass ran since the last step, but no loss was mixed."""
        if self._pending_loss is not None and not self._is_mixed:
            raise UserError(
                "The recipe has a !DistillationModifier, but this step's loss does not include it. "
                "Call loss = hook.distill(loss) before loss.backward()."
            )

    def _compare_outputs(
        self, student: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any
    ) -> None:
        modifier = self._active
        if modifier is None or not student.training or not torch.is_grad_enabled():
            return
        keys = modifier.teacher_input_keys or kwargs.keys() - {"labels"}
        with torch.no_grad():
            teacher_output = self._teacher.to(next(student.parameters()).device)(
                *args, **{key: kwargs[key] for key in keys if key in kwargs}
            )
        pairs = zip(
            _select_logits(output, modifier), _select_logits(teacher_output, modifier), strict=True
        )
        losses = [_compute_divergence(*pair, modifier.temperature) for pair in pairs]
        self._pending_loss = torch.stack(losses).mean()
        # Hugging Face models return their own loss.
        if isinstance(output, MutableMapping) and output.get("loss") is not None:
            if kwargs.get("num_items_in_batch") is not None and "labels" in kwargs:
                # That loss is already divided by the label count of all accumulated batches.
                label_count = (kwargs["labels"] != _IGNORED_LABEL).sum()
                self._pending_loss = self._pending_loss * label_count / kwargs["num_items_in_batch"]
            output["loss"] = self.mix_loss(output["loss"])


def _select_logits(output: Any, modifier: Distillation) -> list[torch.Tensor]:
    keys = modifier.distill_output_keys
    if isinstance(output, torch.Tensor):
        return [output]
    if isinstance(output, Mapping):
        keys = keys or tuple(key for key in output if "logits" in key)
        if keys and output.keys() >= set(keys):
            return [output[key] for key in keys]
        available = list(output)
    else:
        available = [str(index) for index in range(len(output))]
        if set(available) >= set(keys):
            return [output[int(key)] for key in keys or available]
    raise UserError(
        f"distill_output_keys must name the logits among the outputs {available}, got {list(keys)}."
    )


def _compute_divergence(
    student: torch.Tensor, teacher: torch.Tensor, temperature: float
) -> torch.Tensor:
    """Return the mean KL divergence over the last axis. A single logit is a Bernoulli variable."""
    if student.shape != teacher.shape:
        raise UserError(
            f"The teacher's output has the shape {list(teacher.shape)}, "
            f"expected the model's {list(student.shape)}."
        )
    log_probabilities = [
        (nn.functional.pad(logits, (0, int(logits.shape[-1] == 1))).float() / temperature)
        .log_softmax(-1)
        .reshape(logits[..., 0].numel(), -1)
        for logits in (student, teacher)
    ]
    divergence = nn.functional.kl_div(*log_probabilities, reduction="batchmean", log_target=True)
    return divergence * temperature**2
