"""A DINOv2 with one small layer and random weights, in the hub's file layout."""

import json

import numpy as np

WIDTH = 16
IMAGE_SIZE = 56
PATCH_SIZE = 14
TOKEN_COUNT = (IMAGE_SIZE // PATCH_SIZE) ** 2 + 1  # the patches and the class token
LAYER = "encoder.layer.0"
CONFIG = {
    "model_type": "dinov2",
    "hidden_size": WIDTH,
    "image_size": IMAGE_SIZE,
    "patch_size": PATCH_SIZE,
    "mlp_ratio": 1,
    "num_attention_heads": 1,
    "num_hidden_layers": 1,
    "num_channels": 3,
    "layerscale_value": 1.0,
    "use_swiglu_ffn": False,
    "drop_path_rate": 0.0,
    "hidden_dropout_prob": 0.0,
    "architectures": ["Dinov2Model"],
}


def get_tensor_shapes():
    vector_shape = (WIDTH,)
    matrix_shape = (WIDTH, WIDTH)
    tensor_shapes = {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.mask_token": (1, WIDTH),
        "embeddings.position_embeddings": (1, TOKEN_COUNT, WIDTH),
        f"{LAYER}.layer_scale1.lambda1": vector_shape,
        f"{LAYER}.layer_scale2.lambda1": vector_shape,
    }
    weight_shapes_by_module = {
        "embeddings.patch_embeddings.projection": (WIDTH, 3, PATCH_SIZE, PATCH_SIZE),
        "layernorm": vector_shape,
        f"{LAYER}.norm1": vector_shape,
        f"{LAYER}.norm2": vector_shape,
        f"{LAYER}.attention.attention.query": matrix_shape,
        f"{LAYER}.attention.attention.key": matrix_shape,
        f"{LAYER}.attention.attention.value": matrix_shape,
        f"{LAYER}.attention.output.dense": matrix_shape,
        f"{LAYER}.mlp.fc1": matrix_shape,
        f"{LAYER}.mlp.fc2": matrix_shape,
    }
    for module, weight_shape in weight_shapes_by_module.items():
        tensor_shapes[f"{module}.weight"] = weight_shape
        tensor_shapes[f"{module}.bias"] = vector_shape
    return tensor_shapes


def write_backbone(directory):
    """Create `directory` with the backbone's config and weights, and return it."""
    from safetensors.numpy import save_file

    rng = np.random.default_rng(0)
    tensors = {
        name: rng.normal(0, 0.3, shape).astype("float32")
        for name, shape in get_tensor_shapes().items()
    }
    directory.mkdir()
    save_file(tensors, directory / "model.safetensors")
    (directory / "config.json").write_text(json.dumps(CONFIG))
    return directory
