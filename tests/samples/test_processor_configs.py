import json

import numpy as np
import pytest
from PIL import Image

from billhook.errors import UserError
from billhook.samples.loading import open_dataset
from tests.samples.models import build_colour_model, stack_input

# Each has the keys, and the forms of sizes, that published models of its class use.
CONFIGS = {
    "MobileViT": {"size": 36, "crop_size": 32, "do_flip_channels": True, "resample": 2},
    "DeiT": {"size": 36, "crop_size": 31, "do_center_crop": True},
    "Levit": {"size": 28, "crop_size": {"height": 28, "width": 28}},
    "PoolFormer": {"size": 30, "crop_size": 30, "crop_pct": 0.9},
    "EfficientNet": {"size": {"height": 30, "width": 30}, "resample": 0, "rescale_offset": True},
    "Detr": {"size": 40, "max_size": 50, "format": "coco_detection"},
    "DPT": {"size": 48, "keep_aspect_ratio": True, "ensure_multiple_of": 14},
    "ViT": {"size": 32},
    "ConvNext": {"size": 32, "crop_pct": 0.875},
    "CLIP": {"size": 32, "crop_size": 32},
    "Bit": {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}},
    "Beit": {"size": 32},
    "Blip": {"size": 32},
    "Segformer": {"size": 32},
    "Siglip": {"size": {"height": 32, "width": 24}},
    "MobileNetV1": {"size": 36, "crop_size": 32},
    "MobileNetV2": {"size": 36, "crop_size": 32},
    "RTDetr": {"size": {"height": 32, "width": 32}},
    "ConditionalDetr": {"size": {"shortest_edge": 30, "longest_edge": 90}},
    "DeformableDetr": {"size": {"shortest_edge": 40, "longest_edge": 50}},
}
PIXELS = np.random.default_rng(0).integers(0, 256, (45, 71, 3), np.uint8)


def preprocess_image(directory, config):
    (directory / "preprocessor_config.json").write_text(json.dumps(config))
    Image.fromarray(PIXELS).save(directory / "a.png")
    model = build_colour_model(("batch", 3, "height", "width")).load()
    return stack_input(open_dataset(directory, model), "image")


@pytest.mark.training
@pytest.mark.parametrize("family", CONFIGS)
def test_pixels_match_transformers(family, tmp_path):
    import transformers

    processor = getattr(transformers, f"{family}ImageProcessorPil").from_dict(dict(CONFIGS[family]))
    expected = processor(Image.fromarray(PIXELS), return_tensors="np")["pixel_values"]
    published = CONFIGS[family] | {"feature_extractor_type": f"{family}FeatureExtractor"}
    for config in (published, json.loads(processor.to_json_string())):
        np.testing.assert_allclose(
            preprocess_image(tmp_path, config), expected, atol=1e-5, strict=True
        )


@pytest.mark.parametrize(
    ("family", "size"),
    [("DeiT", (31, 31)), ("Detr", (32, 50)), ("DPT", (42, 70)), ("PoolFormer", (30, 30))],
)
def test_each_class_has_its_own_geometry(family, size, tmp_path):
    config = CONFIGS[family] | {"image_processor_type": f"{family}ImageProcessor"}
    assert preprocess_image(tmp_path, config).shape == (1, 3, *size)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            {"image_processor_type": "DonutImageProcessor"},
            "processor DonutImageProcessor is unknown",
        ),
        (
            {"image_processor_type": "ViTImageProcessor", "do_thumbnail": True},
            "'do_thumbnail' is unknown",
        ),
        ({"size": {"max_height": 8, "max_width": 8}}, "max_height"),
    ],
)
def test_an_unknown_processor_or_key_is_rejected(config, message, tmp_path):
    with pytest.raises(UserError, match=message):
        preprocess_image(tmp_path, {"size": 8} | config)
