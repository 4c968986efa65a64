"""Draws initial weights in NumPy on Keras's JAX back end. Importing this imports Keras.

JAX compiles a sampler for every shape, which takes ten seconds for the slim VGG's layers.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import keras
import numpy as np
from numpy.typing import NDArray


def _make_generator(key: Any) -> np.random.Generator:
    """Keras passes JAX's samplers a pair of integers as their key."""
    return np.random.default_rng(np.asarray(key).tolist())


def _draw_normal(key: Any, shape: tuple[int, ...], dtype: str) -> NDArray[Any]:
    return _make_generator(key).standard_normal(shape).astype(dtype)


def _draw_uniform(
    key: Any, shape: tuple[int, ...], dtype: str, minval: float, maxval: float
) -> NDArray[Any]:
    return _make_generator(key).uniform(minval, maxval, shape).astype(dtype)


def _draw_truncated_normal(
    key: Any, shape: tuple[int, ...], dtype: str, lower: float, upper: float
) -> NDArray[Any]:
    rng = _make_generator(key)
    values = rng.standard_normal(shape)
    while (is_outside := (values < lower) | (values > upper)).any():
        values[is_outside] = rng.standard_normal(is_outside.sum())
    return values.astype(dtype)


def _replace_sampler(name: str, replacement: Any) -> Any:
    """Patch `jax.random.<name>`, except for traced keys, which Keras uses to infer shapes."""
    import jax

    original = getattr(jax.random, name)

    def sample(key: Any, *arguments: Any, **options: Any) -> Any:
        is_keras_call = "shape" in options and "dtype" in options and key.shape == (2,)
        if isinstance(key, jax.core.Tracer) or not is_keras_call:
            return original(key, *arguments, **options)
        return replacement(key, *arguments, **options)

    return patch.object(jax.random, name, sample)


@contextmanager
def sample_in_numpy() -> Iterator[None]:
    """Let Keras's initializers draw from NumPy generators, with the same distributions."""
    if keras.backend.backend() != "jax":
        yield
        return
    with (
        _replace_sampler("normal", _draw_normal),
        _replace_sampler("uniform", _draw_uniform),
        _replace_sampler("truncated_normal", _draw_truncated_normal),
    ):
        yield
