"""Saves the finished stages of an optimization, so that an interrupted one can resume."""

import hashlib
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import onnx
import onnx_ir as ir

from billhook import documents
from billhook.errors import UserError
from billhook.graph.loading import deserialize_model
from billhook.graph.saving import save_model
from billhook.hardware import cpu_architecture


class StageCheckpoint:
    """Files in a subdirectory of `directory` that is named by a hash of the optimization's inputs.

    `arguments` are hashed by their `repr`. Without a `directory`, nothing is saved.
    """

    def __init__(
        self, directory: Path | None, model: ir.Model, arguments: Iterable[object]
    ) -> None:
        self._directory = directory and directory / _compute_fingerprint(model, arguments)

    def read_document[T](self, name: str, document_class: type[T]) -> T | None:
        """Return the document saved as `name`, or None if it is missing or corrupt."""
        if self._directory is not None:
            with suppress(OSError, UserError):
                return documents.read(document_class, self._directory / f"{name}.json")
        return None

    def write_document(self, name: str, document: object) -> None:
        """Save `document` atomically."""
        if self._directory is not None:
            self._directory.mkdir(parents=True, exist_ok=True)
            partial_path = self._directory / f"{name}.partial"
            documents.write(document, partial_path)
            partial_path.replace(self._directory / f"{name}.json")

    def run_stage[T](self, name: str, document_class: type[T], compute: Callable[[], T]) -> T:
        """Return the document saved as `name`, or else compute and save it."""
        document = self.read_document(name, document_class)
        if document is None:
            document = compute()
            self.write_document(name, document)
        return document

    def read_model(self, name: str) -> ir.Model | None:
        """Return the model saved as `name`, in memory, or None if there is none."""
        if self._directory is None or not (self._directory / name).is_dir():
            return None
        return deserialize_model(onnx.load(self._directory / name / "model.onnx"), convert=False)

    def write_model(self, name: str, model: ir.Model) -> None:
        """Save `model`. It is complete only once a document that is written later names it."""
        if self._directory is not None:
            self.delete_model(name)
            (self._directory / name).mkdir(parents=True)
            save_model(model, self._directory / name / "model.onnx")

    def delete_model(self, name: str) -> None:
        """Delete the model saved as `name`, if there is one."""
        if self._directory is not None:
            shutil.rmtree(self._directory / name, ignore_errors=True)

    def delete(self) -> None:
        """Delete this optimization's files, and those of no other."""
        if self._directory is not None:
            shutil.rmtree(self._directory, ignore_errors=True)


def _compute_fingerprint(model: ir.Model, arguments: Iterable[object]) -> str:
    digest = hashlib.sha256(f"{version('billhook')} {cpu_architecture()} {[*arguments]!r}".encode())
    for node in model.graph.all_nodes():
        inputs = [value and value.name for value in node.inputs]
        digest.update(f"{node.op_type} {inputs} {[*node.attributes.values()]}".encode())
    for value in model.graph.initializers.values():
        if value.const_value is not None and value.dtype != ir.DataType.STRING:
            digest.update(value.const_value.tobytes())
    return digest.hexdigest()[:32]
