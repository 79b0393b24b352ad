"""The inputs and outputs of a handler inside a job's subprocess."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import onnx_ir as ir

from billhook import documents
from billhook.errors import UserError
from billhook.graph.loading import choose_model_file, load_model
from billhook.jobs.protocol import JobInput, JobSpec
from billhook.jobs.supervisor import get_job_memory_limit
from billhook.jobs.tasks import InspectTask, Shapes
from billhook.progress import Progress
from billhook.schemas.sample_settings import SampleSettings
from billhook.store.files import FileStore, list_files

if TYPE_CHECKING:
    from billhook.samples.dataset import Dataset


Results = dict[str, object]
"""Documents by their names in `billhook.jobs.results`."""


@dataclass(frozen=True)
class JobContext:
    """The argument of every handler. An item id of None means the job's own item."""

    spec: JobSpec
    files: FileStore
    output_directory: Path
    """Files written here become the item's bundle."""
    progress: Progress
    report_intermediate: Callable[[object], None]
    is_finish_requested: Callable[[], bool]

    @property
    def memory_budget(self) -> int:
        """The bytes of samples and activations to keep in memory. The model needs the rest."""
        from billhook.samples.spill_cache import DEFAULT_MEMORY_BYTES

        return min(DEFAULT_MEMORY_BYTES, get_job_memory_limit(self.spec) // 3)

    def load_task[T](self, cls: type[T]) -> T:
        """Return the job's parameters."""
        return documents.load(cls, self.spec.task)

    def get_input(self, item_id: str | None) -> JobInput:
        """Return an item that the job reads."""
        return self.spec.inputs[item_id or self.spec.item_id]

    def load_document[T](self, item_id: str | None, name: str, cls: type[T]) -> T | None:
        """Return one of an item's `SHARED_DOCUMENTS`, or None if it has none called `name`."""
        body = self.get_input(item_id).documents.get(name)
        return documents.load(cls, body) if body else None

    def list_bundle_files(self, digest: str | None) -> list[Path]:
        """Return the paths of a bundle's files."""
        assert digest
        directory = self.files.get_directory(digest)
        return [directory / file.name for file in list_files(directory)]

    def find_model_path(self, model_id: str | None = None) -> Path:
        """Return the path of a model's ONNX file."""
        return choose_model_file(self.list_bundle_files(self.get_input(model_id).bundle))

    def load_model(self, model_id: str | None = None, *, convert: bool = True) -> ir.Model:
        """Load a model. Without `convert`, it keeps its own precision and fused operators."""
        self.progress("Reading the model")
        return load_model(self.find_model_path(model_id), convert=convert)

    def merge_shapes(self, model_id: str | None, overrides: Shapes) -> Shapes:
        """Return the input shapes that the user set on the model, updated with `overrides`."""
        stored = self.load_document(model_id, "shapes", InspectTask)
        return {**(stored.shapes if stored else {}), **overrides}

    def open_dataset(
        self, dataset_id: str | None, model_id: str | None, model: ir.Model
    ) -> Dataset:
        """Open a dataset for `model`, whose companion files are the default for the samples'."""
        from billhook.samples.loading import open_dataset

        self.progress("Opening the samples")
        dataset = self.get_input(dataset_id)
        assert dataset.bundle
        nearby = [self.find_model_path(model_id).parent]
        if companion_bundle := self.get_input(model_id).companion_bundle:
            nearby.append(self.files.get_directory(companion_bundle))
        settings = documents.load(SampleSettings, dataset.options)
        directory = self.files.get_directory(dataset.bundle)
        return open_dataset(directory, model, settings, nearby=nearby)

    def open_compatible_dataset(
        self, dataset_id: str | None, model_id: str | None, model: ir.Model
    ) -> tuple[Dataset | None, tuple[str, ...]]:
        """Return the dataset or, if it does not fit `model`, None and a note that says why."""
        if dataset_id is None:
            return None, ()
        try:
            return self.open_dataset(dataset_id, model_id, model), ()
        except UserError as error:
            label = self.get_input(dataset_id).label
            return None, (f"Random inputs were used, as {label} does not fit the model. {error}",)

    def create_checkpoint_directory(self) -> Path:
        """Return a directory that later runs of this task get again, unless an input changed."""
        inputs = {
            key: (item.bundle, item.companion_bundle, item.options, item.documents.get("shapes"))
            for key, item in self.spec.inputs.items()
        }
        digest = hashlib.sha256(json.dumps([self.spec.task, inputs], sort_keys=True).encode())
        directory = self.files.checkpoints / self.spec.item_id / digest.hexdigest()[:16]
        directory.mkdir(parents=True, exist_ok=True)
        return directory
