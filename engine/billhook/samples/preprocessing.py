"""Choose the image preprocessing for a model, and describe it."""

from collections.abc import Sequence
from dataclasses import fields, replace

from billhook.errors import FieldError
from billhook.samples.archives import FileEntry, find_entry
from billhook.samples.image_geometry import Size
from billhook.samples.model_metadata import read_optional_config
from billhook.samples.processor_configs import parse_processor_config, parse_timm_config
from billhook.schemas.sample_settings import PRESETS, Preprocessing, SampleSettings

PREPROCESSOR_FILE = "preprocessor_config.json"


def choose_preprocessing(
    settings: SampleSettings, entries: Sequence[FileEntry], fixed_size: Size | None
) -> tuple[Preprocessing, str]:
    """Return a preset or the model's configuration with `settings` applied, and its origin."""
    base, origin = _find_base(settings, entries, fixed_size)
    values = {field.name: getattr(settings, field.name, None) for field in fields(Preprocessing)}
    steps = replace(base, **{name: value for name, value in values.items() if value is not None})
    return replace(steps, crop=steps.crop * 2 if len(steps.crop) == 1 else steps.crop), origin


def describe_preprocessing(steps: Preprocessing) -> str:
    """Return the steps in order, separated by semicolons."""
    size = " x ".join(map(str, steps.resize))
    resize = {
        "standard": f"resize {'the shorter side ' * (len(steps.resize) == 1)}to {size}",
        "letterbox": f"letterbox to {size}",
        "fixed_height": f"resize to the height and pad to {size}",
        "least_scaling": f"resize towards {size}, keeping the aspect ratio",
    }[steps.resize_mode]
    parts = (
        steps.resize and f"{resize} ({steps.interpolation})",
        steps.max_side and f"limit the longer side to {steps.max_side}",
        steps.size_multiple > 1 and f"round the sides to multiples of {steps.size_multiple}",
        steps.crop and f"crop the centre to {' x '.join(map(str, steps.crop))}",
        f"{steps.channel_order.upper()} from 0 to {255 * steps.scale:.4g}",
        f"subtract {_format_numbers(steps.mean)}",
        f"divide by {_format_numbers(steps.std)}",
    )
    return "; ".join(str(part) for part in parts if part)


def _format_numbers(values: Sequence[float]) -> str:
    return ", ".join(f"{value:.4g}" for value in values)


def _find_base(
    settings: SampleSettings, entries: Sequence[FileEntry], fixed_size: Size | None
) -> tuple[Preprocessing, str]:
    if settings.preset:
        return _scale_preset(PRESETS[settings.preset], fixed_size), f"the {settings.preset} preset"
    timm_config = read_optional_config(entries, "config.json").get("pretrained_cfg", {})
    entry = find_entry(entries, PREPROCESSOR_FILE)
    if not entry and not timm_config:
        raise FieldError(
            "preset",
            "Images need the preprocessing that the model was trained with. Choose a preset "
            f"({', '.join(PRESETS)}), or add the model's {PREPROCESSOR_FILE}.",
        )
    origin, config = (entry.name, entry.read_json()) if entry else ("config.json", timm_config)
    try:
        return (parse_processor_config if entry else parse_timm_config)(config), origin
    except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError) as error:
        cause = f"the key {error} is missing or invalid" if type(error) is KeyError else error
        raise FieldError(
            "preset",
            f"{origin} does not describe a supported image preprocessing: {cause}. "
            "Choose a preset and set its steps.",
        ) from error


def _scale_preset(preset: Preprocessing, size: Size | None) -> Preprocessing:
    if size is None:
        return preset
    if not preset.crop:
        return replace(preset, resize=size, max_side=None, size_multiple=1)
    return replace(preset, resize=(preset.resize[0] * max(size) // preset.crop[0],), crop=size)
