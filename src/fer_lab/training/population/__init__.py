"""Trains networks of equal shape together under `jax.vmap`, an epoch as one compiled call.

The network, loss, optimizer, schedule, batches and stopping rule are those of `training.loop`.
Every submodule needs Keras's JAX back end.
"""

# Each population size is compiled separately, for many seconds, so only two sizes are used: a call
# is padded to MAX_MEMBERS, or else trains one member.
MAX_MEMBERS = 10
MIN_VECTORIZED_MEMBERS = 6
