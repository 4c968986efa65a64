"""An epoch's batches: the host draws their row indices and warps, and the device applies them."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from numpy.typing import NDArray

from fer_lab.data.task import Task
from fer_lab.models.recipe import Recipe
from fer_lab.training.loop import generate_crop_offsets


class EpochPlan(NamedTuple):
    """Determines an epoch's batches.

    Attributes:
        indices: Rows of the training examples, of shape (steps, batch).
        warps: Maps from input pixels of the network to pixels of those rows, of shape
            (steps, batch, 2, 3).
    """

    indices: NDArray[np.int32]
    warps: NDArray[np.float32]


def generate_epoch_plans(task: Task, recipe: Recipe, input_size: int) -> Iterator[EpochPlan]:
    """Yield the plans of the batches that `train_network` trains on, with their random crops."""
    batches = task.plan_batches(recipe.batch_size)
    crop_offsets = generate_crop_offsets(task, recipe.batch_size, input_size)
    identity = np.broadcast_to(np.eye(2, 3), (recipe.batch_size, 2, 3))
    while True:
        indices, drawn_warps = zip(*islice(batches, recipe.steps_per_epoch), strict=True)
        warps = np.array([identity if warp is None else warp for warp in drawn_warps])
        if input_size != task.train.images.shape[1]:
            offsets = np.array(list(islice(crop_offsets, recipe.steps_per_epoch)))
            warps[..., 2] += np.einsum("...ij,...j->...i", warps[..., :2], offsets)
        yield EpochPlan(np.array(indices, np.int32), warps.astype(np.float32))


def warp_images(images: jax.Array, warps: jax.Array, size: int) -> jax.Array:
    """Return `apply_warps` of `images`, cropped to `size`, to within one grey level.

    Args:
        images: Pixels of shape (batch, side, side, channels).
        warps: Matrices of shape (batch, 2, 3).
        size: The side of the float32 images that are returned.
    """
    rows, columns = jnp.mgrid[:size, :size]

    def warp_channel(channel: jax.Array, warp: jax.Array) -> jax.Array:
        # No matrix product, which a GPU would round to TF32.
        x, y = (warp[axis, 0] * columns + warp[axis, 1] * rows + warp[axis, 2] for axis in (0, 1))
        return jnp.round(map_coordinates(channel.astype(jnp.float32), [y, x], 1, mode="mirror"))

    return jax.vmap(jax.vmap(warp_channel, in_axes=(2, None), out_axes=2))(images, warps)
