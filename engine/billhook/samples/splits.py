"""Split samples for calibration, validation and testing, so that no score uses a fitted sample."""

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from billhook.errors import UserError
from billhook.graph.inputs import Shapes, get_input_specs
from billhook.samples.dataset import Dataset

MIN_SAMPLES = 8
_MAX_VALIDATION_SAMPLES = 1024


@dataclass(frozen=True)
class DatasetSplits:
    """Three sets of samples with no content in common."""

    calibration: Dataset  # For the profile and the solver.
    validation: Dataset  # For the search among plans.
    test: Dataset  # Scored once, at the end.

    def merge_validation(self) -> DatasetSplits:
        """Return the splits with the validation samples added to the calibration samples."""
        merged = self.calibration.select(
            np.union1d(self.calibration.positions, self.validation.positions)
        )
        return replace(self, calibration=merged, validation=self.validation.subset(0))


def split_samples(
    dataset: Dataset, evaluation: Dataset | None = None, seed: int = 0
) -> DatasetSplits:
    """Split `dataset` at random. With one `seed`, a profile and a later optimization agree.

    If `evaluation` is given, it is the test split. A validation or test sample whose content also
    occurs in an earlier split is removed.
    """
    if len(dataset) < MIN_SAMPLES:
        raise UserError(
            f"{len(dataset)} samples are too few to calibrate and test a model. "
            f"Give at least {MIN_SAMPLES}; a few hundred are best."
        )
    if evaluation is None:
        calibration, validation, test = dataset.split(0.5, 0.2, 0.3, seed=seed)
    else:
        (calibration, validation), test = dataset.split(0.75, 0.25, seed=seed), evaluation
    calibration_hashes = calibration.compute_hashes()
    used_hashes = (*calibration_hashes, *validation.compute_hashes())
    validation, test = (
        validation.exclude_hashes(calibration_hashes),
        test.exclude_hashes(used_hashes),
    )
    if not len(validation) or not len(test):
        raise UserError(
            f"Every {'test' if len(validation) else 'validation'} sample is a duplicate of a "
            f"calibration sample: {len(used_hashes)} samples have {len(set(used_hashes))} distinct "
            "contents. Give distinct samples."
        )
    return DatasetSplits(calibration, validation.subset(_MAX_VALIDATION_SAMPLES), test)


def select_benchmark_shapes(model: ir.Model, dataset: Dataset, provided: Shapes) -> Shapes:
    """Return the `provided` shapes, and the samples' for inputs that those do not determine."""
    specs = get_input_specs(model)
    symbols = {size for spec in specs if spec.name in provided for size in spec.dims or ()}
    determined = {
        spec.name
        for spec in specs
        if all(
            (isinstance(size, str) and size in symbols) or isinstance(size, int)
            for size in spec.dims or [None]
        )
    }
    shapes = dataset.input_shapes()
    return {name: shape for name, shape in shapes.items() if name not in determined} | provided
