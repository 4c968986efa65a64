"""Reads a backbone's pixel normalization from its config files."""

from typing import Any, NamedTuple

import numpy as np

# The defaults of DINOv2 and of timm.
_IMAGENET_MEAN = [0.485, 0.456, 0.406]
_IMAGENET_STD = [0.229, 0.224, 0.225]
# The defaults of Transformers' ViTImageProcessor.
_VIT_MEAN = 0.5
_VIT_STD = 0.5
_DEFAULT_RESCALE_FACTOR = 1 / 255
_CHANNEL_COUNT = 3


class Normalization(NamedTuple):
    """The backbone takes (pixel - mean) / std in each channel, for pixels from 0 to 255."""

    mean: list[float]
    std: list[float]


def resolve_timm_normalization(config: dict[str, Any]) -> Normalization:
    """Return the normalization in a timm model's config.json.

    Raises:
        ValueError: A value is invalid.
    """
    settings = config.get("pretrained_cfg", config)  # timm's older configs are flat
    mean = settings.get("mean", _IMAGENET_MEAN)
    std = settings.get("std", _IMAGENET_STD)
    return _convert_to_pixel_units(mean, std)


def resolve_transformers_normalization(
    model_type: str, preprocessor_config: dict[str, Any]
) -> Normalization:
    """Return the normalization of a Transformers model.

    Args:
        model_type: "vit" or "dinov2", which determines the defaults.
        preprocessor_config: The content of preprocessor_config.json. Null means the default.

    Raises:
        ValueError: A value is invalid.
    """
    settings = {key: value for key, value in preprocessor_config.items() if value is not None}
    mean, std = 0, 1
    if settings.get("do_normalize", True):
        is_vit = model_type == "vit"
        mean = settings.get("image_mean", _VIT_MEAN if is_vit else _IMAGENET_MEAN)
        std = settings.get("image_std", _VIT_STD if is_vit else _IMAGENET_STD)
    rescale_factor = 1
    if settings.get("do_rescale", True):
        rescale_factor = settings.get("rescale_factor", _DEFAULT_RESCALE_FACTOR)
    return _convert_to_pixel_units(mean, std, rescale_factor)


def resolve_legacy_normalization(
    config: dict[str, Any], preprocessor_config: dict[str, Any]
) -> Normalization:
    """Return the normalization that a saved model was trained with, if its signature has none."""
    timm_settings = config.get("pretrained_cfg", {})
    mean = preprocessor_config.get("image_mean") or timm_settings.get("mean") or _IMAGENET_MEAN
    std = preprocessor_config.get("image_std") or timm_settings.get("std") or _IMAGENET_STD
    return _convert_to_pixel_units(mean, std)


def _convert_to_pixel_units(
    mean: Any, std: Any, rescale_factor: float = _DEFAULT_RESCALE_FACTOR
) -> Normalization:
    """Convert `mean` and `std`, scalar or per channel, from units of pixel * `rescale_factor`."""
    if not (isinstance(rescale_factor, int | float) and rescale_factor > 0):
        raise ValueError(f"rescale_factor is {rescale_factor!r}, and must be a positive number")
    scale = 1 / rescale_factor
    pixel_mean = np.broadcast_to(np.array(mean, np.float32), _CHANNEL_COUNT) * scale
    pixel_std = np.broadcast_to(np.array(std, np.float32), _CHANNEL_COUNT) * scale
    if not (np.isfinite([pixel_mean, pixel_std]).all() and (pixel_std > 0).all()):
        raise ValueError(f"mean {mean} and std {std} must be finite, and std positive")
    return Normalization(pixel_mean.tolist(), pixel_std.tolist())
