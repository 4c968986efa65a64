"""`python -m fer_lab.models.devices` prints how many GPUs Keras can use, and its back end."""

if __name__ == "__main__":
    import keras

    # On JAX, `list_devices("gpu")` raises an error if there is no GPU.
    gpus = [name for name in keras.distribution.list_devices() if name.lower().startswith("gpu")]
    print(len(gpus), keras.backend.backend())
