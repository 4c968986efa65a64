"""A bidirectional LSTM as one fused op per direction, in place of a loop of small ops."""

from typing import Any

import keras
import tensorflow as tf

# Above these limits the matrix products dominate, and those of the stock loop are faster.
_MAX_UNITS = 64
_MAX_STATE_VALUES = 4096  # batch size times units


def is_supported(layer: Any, batch_size: int) -> bool:
    """Return whether `apply_bidirectional` is equivalent to `layer`, and faster."""
    if type(layer) is not keras.layers.Bidirectional or layer.merge_mode != "concat":
        return False
    return all(
        type(lstm) is keras.layers.LSTM
        and lstm.activation is keras.activations.tanh
        and lstm.recurrent_activation is keras.activations.sigmoid
        and lstm.use_bias
        and lstm.compute_dtype == "float32"
        and lstm.activity_regularizer is None
        and not (lstm.dropout or lstm.recurrent_dropout or lstm.stateful or lstm.return_state)
        and lstm.units <= _MAX_UNITS
        and batch_size * lstm.units <= _MAX_STATE_VALUES
        for lstm in (layer.forward_layer, layer.backward_layer)
    )


def apply_bidirectional(layer: Any, sequences: Any) -> Any:
    """Return the output of `layer` for unmasked `sequences` of shape (batch, time, features)."""
    time_major = tf.transpose(sequences, (1, 0, 2))
    forward_states = _compute_hidden_states(layer.forward_layer, time_major)
    backward_states = _compute_hidden_states(layer.backward_layer, time_major)
    if not layer.return_sequences:
        return tf.concat([forward_states[-1], backward_states[-1]], 1)
    states = tf.concat([forward_states, tf.reverse(backward_states, [0])], 2)
    return tf.transpose(states, (1, 0, 2))


def _compute_hidden_states(lstm: Any, time_major: Any) -> Any:
    """Return shape (time, batch, units), in the order in which `lstm` reads the time steps."""
    if lstm.go_backwards:
        time_major = tf.reverse(time_major, [0])
    cell = lstm.cell
    initial_state = tf.zeros((tf.shape(time_major)[1], cell.units))
    peephole_weights = tf.zeros(cell.units)
    return tf.raw_ops.BlockLSTM(
        seq_len_max=tf.constant(time_major.shape[0], tf.int64),
        x=time_major,
        cs_prev=initial_state,
        h_prev=initial_state,
        w=_reorder_gates(tf.concat([cell.kernel, cell.recurrent_kernel], 0)),
        b=_reorder_gates(tf.convert_to_tensor(cell.bias)),
        wci=peephole_weights,
        wcf=peephole_weights,
        wco=peephole_weights,
        forget_bias=0.0,
        cell_clip=0.0,
    ).h


def _reorder_gates(weights: Any) -> Any:
    """Convert from Keras's gate order to BlockLSTM's.

    BlockLSTMV2 takes Keras's order, but its registered gradient assumes this one.
    """
    input_gate, forget_gate, candidate, output_gate = tf.split(weights, 4, axis=-1)
    return tf.concat([input_gate, candidate, forget_gate, output_gate], -1)
