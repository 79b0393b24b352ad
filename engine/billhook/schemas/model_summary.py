"""The result of `inspect`. These documents have no imports, so the server can read them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Totals:
    """The counts over all layers, initializers and nodes."""

    prunable_tensors: int
    prunable_elements: int
    zero_weights: int
    sparsity: float
    macs: int
    """Multiply-accumulates with weights, for the whole batch. Zeros and `skipped_macs` count."""
    nonzero_macs: int
    activation_macs: int
    """Those between two activations, as in attention. Pruning does not reduce them."""
    parameters: int
    """The elements of all stored tensors."""
    weight_bytes: int
    nodes: int
    skipped_elements: int = 0
    """The elements of the weights that cannot be pruned."""
    skipped_macs: int = 0


@dataclass(frozen=True)
class PortSummary:
    """An input or an output of the model."""

    name: str
    dtype: str | None
    declared: tuple[str, ...] | None
    """For each axis its size, its symbol or '?'."""
    dynamic_axes: tuple[int, ...]
    shape: tuple[int, ...] | None
    """The shape at which everything was counted."""


@dataclass(frozen=True)
class TensorSummary:
    """An input or output of a node. `stored` is true for an initializer."""

    name: str
    shape: tuple[int, ...] | None
    stored: bool


@dataclass(frozen=True)
class NodeSummary:
    """A node of the main graph or of a subgraph."""

    name: str
    op_type: str
    """Prefixed with its domain, unless that is ONNX's own."""
    parent: str | None
    """The If, Loop or Scan whose body holds the node."""
    predecessors: tuple[str, ...]
    """The nodes whose outputs it reads: the graph's edges."""
    inputs: tuple[TensorSummary, ...]
    outputs: tuple[TensorSummary, ...]
    attributes: dict[str, str]
    layers: tuple[str, ...]
    parameters: int
    macs: int
    sparsity: float | None


@dataclass(frozen=True)
class LayerSummary:
    """A prunable weight."""

    id: str
    op_type: str
    nodes: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: str
    elements: int
    zeros: int
    sparsity: float
    macs: int
    tied: bool
    """Whether another node reads the weight too, such as an embedding's Gather."""
    has_data: bool = True
    """False if its external data file is missing. `zeros` and `sparsity` are then unknown."""


@dataclass(frozen=True)
class SkippedWeight:
    """A weight that cannot be pruned."""

    id: str
    op_type: str
    nodes: tuple[str, ...]
    shape: tuple[int, ...]
    elements: int
    macs: int
    reason: str


@dataclass(frozen=True)
class OperatorSummary:
    """The nodes of one operator type."""

    op_type: str
    nodes: int
    macs: int


@dataclass(frozen=True)
class ModelSummary:
    """A model at one set of input shapes."""

    totals: Totals
    producer: str
    ir_version: int
    opsets: dict[str, int]
    inputs: tuple[PortSummary, ...]
    outputs: tuple[PortSummary, ...]
    notes: tuple[str, ...]
    """A sentence for each input that got a default size."""
    problem: str | None
    """Why the model did not run. Shapes and MACs are then only those that could be inferred."""
    operators: tuple[OperatorSummary, ...]
    layers: tuple[LayerSummary, ...]
    nodes: tuple[NodeSummary, ...]
    skipped_weights: tuple[SkippedWeight, ...] = ()
    conversions: tuple[str, ...] = ()
    """A sentence for each way in which the loaded graph differs from the file."""
    dynamic_quantization: str | None = None
    """For a dynamically quantized model, that the float original is needed, and where it is."""


@dataclass(frozen=True)
class LayerDetail:
    """The distribution of one layer's weights."""

    id: str
    matrix_shape: tuple[int, ...]
    """The weight as outputs by inputs."""
    minimum: float
    maximum: float
    mean: float
    deviation: float
    zeros: int
    histogram_edges: tuple[float, ...]
    histogram_counts: tuple[int, ...]
    """Excluding the zeros, which would dominate the histogram."""
    pattern: str
    """dense, unstructured, block4 or 2:4."""
    density: tuple[tuple[float, ...], ...]
    """The matrix downsampled to at most 64 by 64: each cell's fraction of non-zeros."""
    corner: tuple[str, ...]
    """Its first 64 rows and columns, weight by weight: '1' for a non-zero, '0' for a zero."""
