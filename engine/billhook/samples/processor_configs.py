"""Translate the image processor configurations of transformers and timm to `Preprocessing`.

A transformers configuration omits the defaults and the logic of its class, so each class needs an
entry here. Other classes and unknown keys are rejected: a guess would give the model wrong pixels.
"""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from billhook.samples.image_geometry import FILTERS
from billhook.schemas.sample_settings import (
    CLIP_MEAN,
    CLIP_STD,
    IMAGENET_MEAN,
    IMAGENET_STD,
    Preprocessing,
)

_Config = dict[str, Any]

_BILINEAR: _Config = {"resample": 2}
_IMAGENET: _Config = {"image_mean": IMAGENET_MEAN, "image_std": IMAGENET_STD}
_CLIP: _Config = {"image_mean": CLIP_MEAN, "image_std": CLIP_STD}
_CROPPED: _Config = {"default_to_square": False, "do_center_crop": True}
_DETR: _Config = _BILINEAR | _IMAGENET | {"size": 800, "max_size": 1333, "default_to_square": False}
_COMMON_DEFAULTS: _Config = {
    "do_resize": True,
    "size": 224,
    "default_to_square": True,
    "resample": 3,
    "do_center_crop": False,
    "crop_size": 224,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": 0.5,
    "image_std": 0.5,
}
_CLASS_DEFAULTS: dict[str, _Config] = {
    "beit": {},
    "bit": _CLIP | _CROPPED,
    "blip": _CLIP | {"size": 384},
    "clip": _CLIP | _CROPPED,
    "conditionaldetr": _DETR,
    "convnext": {"size": 384, "default_to_square": False, "crop_pct": 224 / 256},
    "deformabledetr": _DETR,
    "deit": {"size": 256, "do_center_crop": True},
    "detr": _DETR,
    "dpt": {"size": 384, "keep_aspect_ratio": False, "ensure_multiple_of": 1},
    "efficientnet": {"size": 346, "crop_size": 289, "rescale_offset": False, "include_top": True},
    "levit": _IMAGENET | _CROPPED,
    "mobilenetv1": _BILINEAR | _CROPPED | {"size": 256},
    "mobilenetv2": _BILINEAR | _CROPPED | {"size": 256},
    "mobilevit": _CROPPED
    | {"crop_size": 256, "do_normalize": False, "do_flip_channel_order": True},
    "poolformer": _IMAGENET | _CROPPED | {"crop_pct": 0.9},
    "rtdetr": _BILINEAR | {"size": 640, "do_normalize": False},
    "segformer": _BILINEAR | _IMAGENET | {"size": 512},
    "siglip": {},
    "vit": _BILINEAR,
}
# These do not affect the pixels of a single image. MobileViT's do_flip_channels is obsolete.
_IGNORED_KEYS = frozenset(
    {
        *("image_processor_type", "feature_extractor_type", "processor_class", "auto_map"),
        *("_valid_processor_keys", "_processor_class", "transformers_version", "do_convert_rgb"),
        *("data_format", "input_data_format", "return_tensors", "device", "disable_grouping"),
        *("format", "do_convert_annotations", "do_reduce_labels", "reduce_labels", "do_pad"),
        *("return_segmentation_masks", "pad_and_return_pixel_mask", "do_flip_channels"),
        "model_input_names",
    }
)
_CLASS_SUFFIX = re.compile(r"(ImageProcessor|FeatureExtractor)(Fast|Pil)?$")
_LEVIT_RESIZE_FACTOR = 256 / 224
_CONVNEXT_MAX_CROPPED_SIDE = 383


def parse_processor_config(config: _Config) -> Preprocessing:
    """Return the steps of a preprocessor_config.json, or raise a ValueError with the reason."""
    config = {key: value for key, value in config.items() if value is not None}
    if "data_config" in config:  # transformers' wrapper for timm models.
        return parse_timm_config(config["data_config"])
    family, defaults = _find_class_defaults(config)
    if unknown := config.keys() - defaults.keys() - _IGNORED_KEYS:
        raise ValueError(f"the key '{min(unknown)}' is unknown")
    config = defaults | config
    steps = _parse_geometry(family, config)
    scale = float(config["rescale_factor"]) if config["do_rescale"] else 1.0
    mean, std = np.ravel(config["image_mean"]), np.ravel(config["image_std"])
    top_std = std if config.get("include_top") else 1  # EfficientNet divides by it once more.
    if not config["do_normalize"]:
        mean, std = np.zeros(1), np.ones(1)
    mean = mean + bool(config["do_rescale"] and config.get("rescale_offset"))
    order = -1 if config.get("do_flip_channel_order") else 1
    return replace(
        steps,
        interpolation={int(resampling): name for name, resampling in FILTERS.items()}[
            config["resample"]
        ],
        scale=scale,
        mean=tuple(map(float, mean[::order])),
        std=tuple(map(float, (std * top_std)[::order])),
        channel_order="bgr" if order < 0 else "rgb",
    )


def parse_timm_config(config: _Config) -> Preprocessing:
    """Return the evaluation steps of a timm `pretrained_cfg`."""
    crop, crop_mode = tuple(map(int, config["input_size"][1:])), config.get("crop_mode", "center")
    if crop_mode not in ("center", "squash") or config["interpolation"] not in FILTERS:
        raise ValueError(f"crop_mode={crop_mode} with interpolation={config['interpolation']}")
    resize = tuple(math.floor(side / config.get("crop_pct", 0.875)) for side in crop)
    return Preprocessing(
        resize[:1] if crop_mode == "center" and crop[0] == crop[1] else resize,
        crop,
        config["interpolation"],
        mean=tuple(map(float, config["mean"])),
        std=tuple(map(float, config["std"])),
    )


def _find_class_defaults(config: _Config) -> tuple[str, _Config]:
    name = config.get("image_processor_type") or config.get("feature_extractor_type")
    if name:
        family = _CLASS_SUFFIX.sub("", name).lower()
        if family not in _CLASS_DEFAULTS:
            raise ValueError(f"the processor {name} is unknown")
        return family, _COMMON_DEFAULTS | _CLASS_DEFAULTS[family]
    # Without a class, each step is active if its parameters are given.
    if "size" not in config and config.get("do_resize", True):
        raise ValueError("the key 'size' is missing")
    is_cropped = config.get("do_center_crop", "crop_size" in config)
    family = "convnext" if "crop_pct" in config and not is_cropped else ""
    return family, _COMMON_DEFAULTS | _BILINEAR | {
        "default_to_square": not (is_cropped or family),
        "do_center_crop": is_cropped,
        "do_normalize": "image_mean" in config,
        "do_flip_channel_order": False,
        "crop_pct": None,
    }


def _parse_geometry(family: str, config: _Config) -> Preprocessing:
    size = config["size"]
    resize = _parse_size(size, config["default_to_square"]) if config["do_resize"] else ()
    crop = _parse_size(config["crop_size"], True) if config["do_center_crop"] else ()
    max_side = size.get("longest_edge") if isinstance(size, dict) else config.get("max_size")
    if config.get("do_pad") and family == "dpt":
        raise ValueError("do_pad is not supported for DPT")
    if family == "levit" and len(resize) == 1:
        resize = (int(_LEVIT_RESIZE_FACTOR * resize[0]),)
    elif family == "poolformer" and resize:
        resize = tuple(dict.fromkeys(int(side / config["crop_pct"]) for side in resize))
    elif family == "convnext" and len(resize) == 1:
        is_cropped = resize[0] <= _CONVNEXT_MAX_CROPPED_SIDE
        crop = resize * 2 if is_cropped else ()
        resize = (int(resize[0] / config["crop_pct"]),) if is_cropped else resize * 2
    return Preprocessing(
        resize,
        crop,
        resize_mode="least_scaling" if resize and config.get("keep_aspect_ratio") else "standard",
        max_side=int(max_side) if max_side and len(resize) == 1 else None,
        size_multiple=int(config.get("ensure_multiple_of", 1)) if resize else 1,
        floors_crop_offset=bool(crop),
    )


def _parse_size(size: Any, is_square: bool) -> tuple[int, ...]:
    if not isinstance(size, dict):
        sides = tuple(map(int, np.ravel(size)))
        return sides * 2 if is_square and len(sides) == 1 else sides
    size = {key: value for key, value in size.items() if value is not None}
    if size.keys() == {"height", "width"}:
        return int(size["height"]), int(size["width"])
    if size.keys() - {"longest_edge"} == {"shortest_edge"}:
        return (int(size["shortest_edge"]),)
    raise ValueError(f"a size with the keys {sorted(size)} is not supported")
