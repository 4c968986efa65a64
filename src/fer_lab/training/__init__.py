"""The training loop that every Keras network shares.

`schedules`, `views` and `initialization` can be imported without importing Keras.
"""
