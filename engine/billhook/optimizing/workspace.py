"""The analysis, samples and statistics that all stages of one optimization share."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx_ir as ir

from billhook.compression.calibration.resources import ComputeResources
from billhook.compression.capabilities import LayerCapabilities
from billhook.compression.compressor import Compressor
from billhook.evaluation.metrics import compute_output_losses, compute_worst_loss
from billhook.evaluation.quality import Baseline
from billhook.optimizing.measurement import ModelEvaluator
from billhook.profiling.loss import create_compressor
from billhook.profiling.probe_selection import ProbeSelection, select_probe_samples
from billhook.progress import SILENT, Progress
from billhook.samples.batching import Batch
from billhook.samples.splits import DatasetSplits

_PROBE_BATCH_SIZE = 8


@dataclass
class Workspace:
    """Computes each expensive member on first use, so that a resumed run skips what it can."""

    capabilities: LayerCapabilities
    splits: DatasetSplits
    validation: Baseline
    evaluator: ModelEvaluator
    resources: ComputeResources
    fits_on_validation: bool  # The goal is not one of quality, so the final fit gets both splits.
    _compressor: Compressor | None = None

    @cached_property
    def selection(self) -> ProbeSelection:
        original, metrics = self.evaluator.original_in_engine, self.validation.metrics
        return select_probe_samples(original.model, self.splits.calibration, original.run, metrics)

    def get_compressor(self, progress: Progress = SILENT) -> Compressor:
        """Return the compressor. The first call measures the importance."""
        if self._compressor is None:
            progress("Running the original model")
            selection, splits = self.selection, self.splits
            held_out = selection.probe
            if self.fits_on_validation:
                held_out = replace(splits, calibration=held_out).merge_validation().calibration
            self._compressor = create_compressor(
                self.capabilities,
                splits.calibration,
                replace(selection, probe=held_out),
                self.resources,
                self.evaluator.runtime,
                progress.subrange(0.4, 1),
                self.evaluator.original_in_engine.run,
            )
        return self._compressor

    def release_compressor(self) -> None:
        """Free the statistics and the cached solutions."""
        self._compressor = None

    def measure_probe_loss(self, model: ir.Model) -> float:
        """Return the mean loss of `model` on the probe samples, which stitching never uses."""
        run = self.evaluator.load(model).run
        return compute_worst_loss(
            [
                compute_output_losses(self.selection.metrics, reference, run(batch.inputs), batch)
                for batch, reference in self._probe_references
            ]
        )

    @cached_property
    def _probe_references(self) -> list[tuple[Batch, list[np.ndarray]]]:
        run = self.evaluator.original.run
        return [
            (batch, run(batch.inputs)) for batch in self.selection.probe.batches(_PROBE_BATCH_SIZE)
        ]
