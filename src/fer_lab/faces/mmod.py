"""dlib's max-margin object detector (MMOD), reimplemented on ONNX Runtime for speed.

It uses dlib's weights, image pyramid and non-maximum suppression. As in dlib, all levels of the
pyramid are tiled onto one canvas, which the network scores in a single pass.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from fer_lab.faces.boxes import Box
from fer_lab.faces.mmod_file import MmodWeights
from fer_lab.types import ImageArray

# Each level of the pyramid is 5/6 of the size of the previous one.
_SCALE_NUMERATOR, _SCALE_DENOMINATOR = 5, 6
_LEVEL_SCALE = _SCALE_NUMERATOR / _SCALE_DENOMINATOR
_LEVEL_OFFSET = 0.3  # pixels that dlib adds when it maps a point to the next larger level
_LEVEL_GAP = 10  # blank pixels between levels
_CANVAS_MARGIN = 11  # blank pixels around the levels
_MIN_LEVEL_HEIGHT = 5
_INPUT_NAME = "canvas"


class Detection(NamedTuple):
    box: Box
    confidence: float


class _Level(NamedTuple):
    """The rectangle of one pyramid level on the canvas."""

    left: int
    top: int
    width: int
    height: int

    def compute_squared_distance(self, x: float, y: float) -> float:
        """Return the squared distance from (`x`, `y`) to the nearest pixel of this level."""
        dx = max(self.left - x, 0, x - (self.left + self.width - 1))
        dy = max(self.top - y, 0, y - (self.top + self.height - 1))
        return dx**2 + dy**2


def _list_level_sizes(width: int, height: int) -> list[tuple[int, int]]:
    """Return the (width, height) of each pyramid level, starting with the image itself."""
    sizes = []
    while True:
        sizes.append((width, height))
        width = width * _SCALE_NUMERATOR // _SCALE_DENOMINATOR
        height = height * _SCALE_NUMERATOR // _SCALE_DENOMINATOR
        if width == 0 or height < _MIN_LEVEL_HEIGHT:
            return sizes


def _tile_pyramid(width: int, height: int) -> tuple[list[_Level], int]:
    """Return the levels, tiled down the canvas's left and up its right, and the canvas's height.

    The layout must equal dlib's, because it aligns the 8-pixel grid of windows with each level.
    """
    sizes = _list_level_sizes(width, height)
    total_height = sum(level_height + _LEVEL_GAP for _, level_height in sizes) - 2 * _LEVEL_GAP
    levels: list[_Level] = []

    left_height = 0
    for level_width, level_height in sizes:
        fits_on_right = bool(levels) and level_width <= width - levels[-1].width - _LEVEL_GAP
        is_half_tiled = 2 * (left_height - height) >= total_height - height
        if fits_on_right and is_half_tiled:
            break
        levels.append(
            _Level(_CANVAS_MARGIN, _CANVAS_MARGIN + left_height, level_width, level_height)
        )
        left_height += level_height + _LEVEL_GAP
    bottom = _CANVAS_MARGIN + left_height - _LEVEL_GAP
    canvas_height = bottom + _CANVAS_MARGIN

    for level_width, level_height in sizes[len(levels) :]:
        top = bottom - level_height
        if top < _CANVAS_MARGIN + height:  # it would overlap the first level
            break
        levels.append(_Level(_CANVAS_MARGIN + width - level_width, top, level_width, level_height))
        bottom = top - _LEVEL_GAP
    return levels, canvas_height


def _build_onnx_model(weights: MmodWeights) -> bytes:
    """Return the serialized network: the convolutions, with a ReLU between each two."""
    from onnx import TensorProto, helper, numpy_helper

    nodes = []
    initializers = []
    tensor_name = _INPUT_NAME
    for index, layer in enumerate(weights.layers):
        if index > 0:
            nodes.append(helper.make_node("Relu", [tensor_name], [f"relu{index}"]))
            tensor_name = f"relu{index}"
        initializers.append(numpy_helper.from_array(layer.kernel, f"kernel{index}"))
        initializers.append(numpy_helper.from_array(layer.bias, f"bias{index}"))
        nodes.append(
            helper.make_node(
                "Conv",
                [tensor_name, f"kernel{index}", f"bias{index}"],
                [f"conv{index}"],
                strides=[layer.stride] * 2,
                pads=[layer.padding] * 4,
            )
        )
        tensor_name = f"conv{index}"
    canvas = helper.make_tensor_value_info(
        _INPUT_NAME, TensorProto.FLOAT, [1, 3, "height", "width"]
    )
    scores = helper.make_tensor_value_info(
        tensor_name, TensorProto.FLOAT, [1, 1, "rows", "columns"]
    )
    graph = helper.make_graph(nodes, "mmod", [canvas], [scores], initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    return bytes(model.SerializeToString())


def _create_session(weights: MmodWeights) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # it would retain a memory plan for every image shape
    return onnxruntime.InferenceSession(
        _build_onnx_model(weights), options, providers=["CPUExecutionProvider"]
    )


class MmodDetector:
    """Runs the detector that `weights` defines, on one thread."""

    def __init__(self, weights: MmodWeights) -> None:
        self._weights = weights
        self._session = _create_session(weights)

    def __call__(self, image: ImageArray, min_confidence: float = 0) -> list[Detection]:
        """Return the detections in an RGB image, most confident first. dlib's threshold is 0."""
        if min(image.shape[:2]) < min(self._weights.window_size) // 4:
            return []
        levels, canvas = self._render_pyramid(image)
        scores = self._session.run(None, {_INPUT_NAME: canvas})[0][0, 0]
        positive_cells = np.argwhere(scores > min_confidence).tolist()
        positive_cells.sort(key=lambda cell: -scores[cell[0], cell[1]])
        detections: list[Detection] = []
        for row, column in positive_cells:
            box = self._map_cell_to_box(column, row, levels)
            if not any(self._is_suppressed(box, other.box) for other in detections):
                detections.append(Detection(box, float(scores[row, column])))
        return detections

    def _render_pyramid(self, image: ImageArray) -> tuple[list[_Level], NDArray[np.float32]]:
        """Return the levels, and the normalized canvas of shape (1, 3, height, width)."""
        height, width = image.shape[:2]
        levels, canvas_height = _tile_pyramid(width, height)
        canvas = np.zeros((1, 3, canvas_height, width + 2 * _CANVAS_MARGIN), np.float32)
        for channel, mean in enumerate(self._weights.mean_rgb):
            plane: Any = (image[..., channel] - np.float32(mean)) / 256
            for left, top, level_width, level_height in levels:
                plane = cv2.resize(plane, (level_width, level_height))
                canvas[0, channel, top : top + level_height, left : left + level_width] = plane
        return levels, canvas

    def _map_cell_to_box(self, x: float, y: float, levels: list[_Level]) -> Box:
        """Return the window in the original image for the cell (`x`, `y`) of the score map."""
        for layer in reversed(self._weights.layers):
            offset = layer.kernel.shape[-1] // 2 - layer.padding
            x = x * layer.stride + offset
            y = y * layer.stride + offset
        distances = [level.compute_squared_distance(x, y) for level in levels]
        level_index = distances.index(min(distances))
        x -= levels[level_index].left
        y -= levels[level_index].top

        window_width, window_height = self._weights.window_size
        half_width = (window_width - 1) / 2
        half_height = (window_height - 1) / 2
        edges = [x - half_width, y - half_height, x + half_width, y + half_height]
        for _ in range(level_index):
            edges = [edge / _LEVEL_SCALE + _LEVEL_OFFSET for edge in edges]
        left, top, right, bottom = edges
        return Box(left, top, right + 1, bottom + 1)  # dlib's edges are inclusive

    def _is_suppressed(self, box: Box, other: Box) -> bool:
        """Return whether `box` overlaps `other` too much, by dlib's two criteria."""
        intersection = box.compute_intersection(other)
        hull = Box(
            min(box.left, other.left),
            min(box.top, other.top),
            max(box.right, other.right),
            max(box.bottom, other.bottom),
        )
        return (
            intersection > self._weights.max_overlap * hull.area
            or intersection > self._weights.max_coverage * min(box.area, other.area)
        )
