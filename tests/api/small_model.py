"""A model and samples so small that a job's time is all start-up."""

import io

import numpy as np
import onnx

from tests.models.builder import ModelBuilder


def build_network(first="fc1.weight", seed="tiny"):
    builder = ModelBuilder(seed)
    x = builder.add_input("x", [1, 32], ["batch", 32])
    hidden = builder.add_node(
        "Relu",
        builder.add_node("Gemm", x, builder.add_weight(first, [64, 32], sparsity=0), transB=1),
    )
    last = builder.add_weight("fc2.weight", [4, 64], sparsity=0)
    builder.add_output(builder.add_node("Gemm", hidden, last, out="logits", transB=1), ["batch", 4])
    return builder


def make_model_file(name="tiny.onnx", **options):
    return name, build_network(**options).build_proto().SerializeToString()


def make_samples_file(name="samples.npz", sample_count=400, seed=0):
    first, last = map(onnx.numpy_helper.to_array, build_network().graph.initializer)
    x = build_network().generate_feed(sample_count, seed)["x"]
    content = io.BytesIO()
    np.savez(content, x=x, labels=(np.maximum(x @ first.T, 0) @ last.T).argmax(axis=1))
    return name, content.getvalue()


def create_project(server, name="Tiny"):
    """Return the path of a new, empty project."""
    return f"projects/{server.post('projects', {'name': name})['id']}"


def create_profiled_project(server):
    """Return the path of a new, profiled project. No request waits for the previous job."""
    project = create_project(server)
    server.upload(f"{project}/models", make_model_file())
    server.upload(f"{project}/datasets", make_samples_file())
    server.wait(server.post(f"{project}/profiles"))
    return project
