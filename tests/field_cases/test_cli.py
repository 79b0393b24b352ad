"""Models and samples as users bring them, through the command line."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper
from scipy.stats import pearsonr, spearmanr

from billhook.graph.loading import load_model
from billhook.graph.ort_session import make_reference_runner
from tests.cli.cli_runner import run_cli, run_cli_json
from tests.field_cases.builder import SAMPLE_COUNT, CaseBuilder

pytestmark = pytest.mark.slow

PRUNE = ("--sparsity", "0.5")
QUANTIZE = ("--int8", "--sparsity", "0")
GOAL_NOT_MET = 3


@pytest.fixture
def case(tmp_path):
    return CaseBuilder(tmp_path)


def run_optimize(case, *options, data="samples.npz", status=0):
    """Return the quality in the report, and everything that the command printed."""
    arguments = case.save(case.directory), "--data", case.directory / data, *options
    result = run_cli("optimize", *arguments, "--out", case.directory / "result", status=status)
    return read_measurement(case)["quality"], " ".join(result.output.split())


def read_measurement(case):
    return json.loads((case.directory / "result" / "report.json").read_text())["measured"]


def run_both_models(case, feeds):
    """Return the first output of the original and of the result, for all `feeds`."""
    paths = case.directory / "model.onnx", case.directory / "result" / "model.onnx"
    runs = [make_reference_runner(load_model(path)) for path in paths]
    return [np.concatenate([run(feed)[0] for feed in feeds]) for run in runs]


def inspect_totals(case):
    return run_cli_json("inspect", case.save(case.directory))["totals"]


@pytest.mark.parametrize("past_length", [3, 0])
def test_a_decoder_with_a_cache_in_its_samples(case, past_length):
    case.build_decoder(past_length)
    quality, output = run_optimize(case, *PRUNE)
    assert (quality["task"], quality["output"]) == ("language_model", "logits")
    assert "'present.0.key': ignore" in output


def test_a_decoder_gets_an_empty_cache_with_text(case):
    case.build_decoder(past_length=0)
    case.write_table("text.csv", "text\n", "%s %s %s %s %s %s")
    assert run_optimize(case, *PRUNE, data="text.csv")[0]["task"] == "language_model"


def test_a_merged_decoder_is_quantized(case):
    case.build_decoder(past_length=1)
    branch = helper.make_graph(case.graph.node, "branch", [], case.graph.output[:1])
    branch.node[-2].output[0] = branch.output[0].name = "branch_logits"
    del branch.node[-1], case.graph.node[:], case.graph.output[:]
    condition = case.declare_input("use_cache_branch", [1], bool)
    logits = case.add_node("If", condition, then_branch=branch, else_branch=branch)
    case.name_output(logits, "logits", ["batch", "sequence", 50])
    case.write_samples(**dict(np.load(case.directory / "samples.npz")), use_cache_branch=[True])
    run_optimize(case, *PRUNE, "--int8")
    assert read_measurement(case)["sparsity"] > 0.45


@pytest.mark.parametrize(("bias", "correlate"), [(3, pearsonr), (-7, spearmanr)])
def test_scores_of_one_sign_keep_their_order_under_the_default_goal(case, bias, correlate):
    case.build_scorer(bias)
    quality, _ = run_optimize(case, status=(0, GOAL_NOT_MET))
    original, changed = run_both_models(case, [{"input_ids": case.draw_token_ids(500)}])
    assert quality["measure"] == "rank_correlation"
    assert correlate(original.ravel(), changed.ravel()).statistic > 0.95


def test_query_and_document_form_a_pair(case):
    case.build_scorer(bias=0)
    case.write_table("pairs.csv", "query,document\n", "%s %s,%s %s %s %s")
    assert "Text from 'query' and 'document'" in run_optimize(case, *PRUNE, data="pairs.csv")[1]


def test_scores_beside_pixel_coordinates_survive(case):
    case.name_output(case.add_node("Concat", *case.build_detector(), axis=1), "output0", [1, 7, 64])
    quality, _ = run_optimize(case, "--max-drop", "1", status=(0, GOAL_NOT_MET))
    original, changed = run_both_models(
        case, [{"images": x} for x in case.draw_floats(1, 3, 16, 16)]
    )
    assert quality["measure"] == "map"
    assert (changed[:, 4:] > 0.25)[original[:, 4:] > 0.25].mean() > 0.9


def test_boxes_in_another_order_are_the_same_boxes(case):
    boxes, scores = case.build_detector()
    boxes = case.add_node("Transpose", boxes, perm=[0, 2, 1])
    indexes = case.add_node(
        "NonMaxSuppression", boxes, scores, case.add_ints(10), center_point_box=1
    )
    selected = case.add_node(
        "GatherND", boxes, case.add_node("Gather", indexes, case.add_ints(0, 2), axis=1)
    )
    case.name_output(selected, "boxes", ["detection_count", 4])
    quality, _ = run_optimize(case, *QUANTIZE)
    assert quality["measure"] == "map"
    assert quality["drop"]["value"] < 5


def test_a_random_operator_gets_the_same_noise_in_both_models(case):
    hidden = case.add_mlp(case.add_embedding(), 32, 32)
    hidden = case.add_node("Add", hidden, case.add_node("RandomNormalLike", hidden))
    case.name_output(case.add_mlp(hidden, 32, 8), "audio", ["batch", "sequence", 8])
    case.write_samples(input_ids=case.draw_token_ids())
    assert run_optimize(case, *QUANTIZE)[0]["drop"]["value"] < 5


def test_a_float16_model_is_pruned_and_quantized(case):
    case.dtype = np.float16
    logits = case.add_mlp(case.declare_input("x", ["batch", 32], np.float16), 32, 5)
    case.name_output(logits, "logits", ["batch", 5], np.float16)
    case.write_samples(x=case.draw_floats(32))
    run_optimize(case, *PRUNE, "--int8")
    assert read_measurement(case)["sparsity"] > 0.45


def test_the_weight_of_fused_attention_is_counted_and_pruned(case):
    inputs = (
        case.add_embedding(),
        case.add_dense_weight(32, 96, fan_in=64),
        case.add_constant([0] * 96),
    )
    hidden = case.add_vendor_node("Attention", *inputs, num_heads=4)
    case.name_output(case.add_mlp(hidden, 32, 5), "logits", ["batch", "sequence", 5])
    case.write_samples(input_ids=case.draw_token_ids())
    run_optimize(case, *PRUNE)
    totals = run_cli_json("inspect", case.directory / "result" / "model.onnx")["totals"]
    assert totals["prunable_elements"] == 5440
    assert totals["zero_weights"] > 0.48 * 5440


def test_the_macs_of_4_bit_weights_are_counted(case):
    weight = case.add_constant(case.rng.integers(0, 256, (50, 1, 16)), np.uint8)
    inputs = case.add_embedding(), weight, case.add_constant([0.03] * 50)
    logits = case.add_vendor_node("MatMulNBits", *inputs, K=32, N=50, block_size=32)
    case.name_output(logits, "logits", ["batch", "sequence", 50])
    assert inspect_totals(case)["macs"] == 204_800


def test_the_macs_of_an_lstm_are_counted(case):
    weights = case.add_dense_weight(1, 64, 8, fan_in=8), case.add_dense_weight(1, 64, 16, fan_in=16)
    hidden = case.add_node(
        "LSTM", case.declare_input("frames", [100, 1, 8]), *weights, hidden_size=16
    )
    case.name_output(hidden, "hidden", [100, 1, 1, 16])
    assert inspect_totals(case)["macs"] == 153_600


def test_a_model_with_a_zipmap_output_is_inspected(case):
    scores = case.add_node("Softmax", case.add_mlp(case.declare_input("X", [None, 16]), 16, 3))
    name = case.add_vendor_node("ZipMap", scores, classlabels_int64s=[0, 1, 2], domain="ai.onnx.ml")
    map_type = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(1, []))
    case.graph.output.append(
        helper.make_value_info(name, helper.make_sequence_type_proto(map_type))
    )
    assert len(run_cli_json("inspect", case.save(case.directory))["layers"]) == 2


def test_a_table_of_numbers_fills_the_input(case):
    case.name_output(case.add_mlp(case.declare_input("X", [None, 4]), 4, 1), "variable", [None, 1])
    rows = case.draw_floats(5)
    np.savetxt(
        case.directory / "rows.csv", rows, delimiter=",", header="a,b,c,d,target", comments=""
    )
    quality, output = run_optimize(case, *PRUNE, data="rows.csv")
    assert quality["measure"] == "r_squared"
    assert "4 columns: 'a' to 'd'" in output


def test_a_state_has_its_batch_axis_second(case):
    state = case.add_node(
        "ReduceMean", case.declare_input("state", [2, "N", 32]), axes=[0], keepdims=0
    )
    hidden = case.add_node("Concat", case.declare_input("x", ["N", 32]), state, axis=1)
    case.name_output(case.add_mlp(hidden, 64, 5), "logits", ["N", 5])
    for index, frame in enumerate(case.draw_floats(1, 32)):
        case.write_samples(f"samples/{index}.npz", x=frame, state=case.draw_floats(1, 32, count=2))
    assert f"{SAMPLE_COUNT} samples in" in run_optimize(case, *PRUNE, data="samples")[1]


def test_a_weight_determines_a_symbolic_feature_axis(case):
    features = case.declare_input("input_features", ["batch", "feature_size", "frames"])
    hidden = case.add_node("Conv", features, case.add_dense_weight(32, 80, 1, fan_in=80))
    case.name_output(hidden, "last_hidden_state", ["batch", 32, "frames"])
    assert "does-not-run" not in run_cli("check", case.save(case.directory)).output


def test_void_pixels_do_not_count(case):
    case.build_segmenter(1, case.rng.choice(np.uint8([0, 1, 2, 255]), (SAMPLE_COUNT, 16, 16)))
    quality, _ = run_optimize(case, *PRUNE)
    assert (quality["measure"], quality["labelled"]) == ("miou", True)
    assert quality["original"]["value"] > 99


def test_logits_at_a_lower_resolution_are_upsampled(case):
    case.build_segmenter(4, case.rng.integers(0, 3, (SAMPLE_COUNT, 4, 4)).repeat(4, 1).repeat(4, 2))
    quality, _ = run_optimize(case, *PRUNE)
    assert (quality["measure"], quality["labelled"]) == ("miou", True)
    assert quality["original"]["value"] > 85


def test_masks_beside_images_are_their_labels(case):
    case.build_segmenter(1, labels := case.rng.integers(0, 3, (SAMPLE_COUNT, 16, 16)))
    for index, mask in enumerate(labels):
        case.write_image(f"set/images/{index}.ppm", 255 * np.eye(3)[mask])
        case.write_image(f"set/masks/{index}.ppm", mask)
    quality, output = run_optimize(case, *PRUNE, "--preprocess", "unit", data="set")
    assert f"Labels from {SAMPLE_COUNT} masks" in output
    assert quality["original"]["value"] > 99


def test_a_column_of_tokens_holds_the_words(case):
    case.name_output(case.add_mlp(case.add_embedding(), 32, 5), "logits", ["batch", "sequence", 5])
    case.write_table("tags.jsonl", "", '{"tokens": ["%s", "%s", "%s"], "ner_tags": [0, 1, 0]}')
    quality, output = run_optimize(case, *PRUNE, "--no-labels", data="tags.jsonl")
    assert quality["task"] == "token_classification"
    assert "Text from 'tokens'" in output


def test_uint8_samples_fit_a_graph_that_rescales_them(case):
    image = case.add_node(
        "Div", case.declare_input("image", [None, 8, 8, 3]), case.add_constant(255)
    )
    case.name_output(case.add_mlp(case.add_node("Flatten", image), 192, 5), "logits", [None, 5])
    case.write_samples(image=case.rng.integers(0, 256, (SAMPLE_COUNT, 8, 8, 3), np.uint8))
    assert run_optimize(case, *PRUNE, "--preprocess", "raw")[0]["task"] == "classification"
