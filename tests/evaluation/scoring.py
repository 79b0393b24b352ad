"""Recognizes a test model's task, and scores a copy whose outputs are altered."""

import numpy as np

from billhook.evaluation.metric_inference import choose_metrics, describe_task
from billhook.evaluation.quality import Baseline
from billhook.graph.ort_session import make_reference_runner
from billhook.profiling.probe_selection import select_probe_samples
from billhook.samples.loading import open_dataset
from billhook.schemas.sample_settings import SampleSettings


class ScoredModel:
    """The model of `builder` on the samples at `path`."""

    def __init__(self, builder, path, metric_function=None, **settings):
        self.model = builder.load()
        self.dataset = open_dataset(
            path,
            self.model,
            SampleSettings(**settings),
            nearby=[path.parent],
            metric_function=metric_function,
        )
        self.run = make_reference_runner(self.model)
        self.metrics = choose_metrics(self.model, self.dataset, self.run)
        self.task = describe_task(self.metrics, self.dataset)
        self.baseline = Baseline(self.run, self.dataset, self.metrics)

    def compare(self, alter):
        """Return the quality of a model whose outputs are `alter(*outputs)`."""
        return self.compare_with_changes(alter)[0]

    def compare_with_changes(self, alter):
        def run_altered(inputs):
            outputs = alter(*(np.array(output) for output in self.run(inputs)))
            return outputs if isinstance(outputs, tuple) else [outputs]

        return self.baseline.compare_with_changes(run_altered)

    def assert_consistent(self):
        """No change costs nothing, NaN costs much, and the predicted drop rises with the loss."""
        unchanged, changes = self.compare_with_changes(lambda *outputs: outputs)
        assert abs(unchanged.drop.value) < 1e-9 and unchanged.loss < 1e-9
        assert (changes.changed_count, changes.samples) == (0, ())
        broken = self.compare(
            lambda *outputs: tuple(x * np.nan if x.dtype.kind == "f" else x for x in outputs)
        )
        assert broken.drop.value > 0.4 * broken.original.value and broken.loss > 10
        drops = [point.drop for point in select_probe_samples(self.model, self.dataset).drops]
        assert drops == sorted(drops) and drops[1] < 3 < drops[-1]


def score_arrays(builder, directory, arrays, **settings):
    np.savez(directory / "samples.npz", **arrays)
    return ScoredModel(builder, directory / "samples.npz", **settings)
