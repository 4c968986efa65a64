"""Draws one human face from its 68 landmarks, which are numbered as in iBUG 300-W.

Coordinates are those that `canvas` defines. Left and right refer to the image.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fer_lab.data.readers.synthetic.canvas import Canvas, Drawing, apply_lighting
from fer_lab.faces.geometry import compute_outline
from fer_lab.types import FloatArray

ComplexArray = NDArray[np.complex128]


class FaceExpression(NamedTuple):
    """The intensity of each facial action, from about -1 to 1."""

    brows_up: float
    frown: float
    eyes_open: float
    smile: float
    mouth_open: float
    mouth_wide: float


EXPRESSIONS = {
    "angry": FaceExpression(-0.7, 1.0, 0.35, -0.2, 0.0, -0.4),
    "disgust": FaceExpression(-0.5, 0.5, 0.15, -0.6, 0.4, 0.1),
    "fear": FaceExpression(0.6, -0.6, 0.95, -0.4, 0.45, 0.7),
    "happy": FaceExpression(0.1, 0.0, 0.45, 1.0, 0.5, 1.0),
    "neutral": FaceExpression(0.0, 0.0, 0.55, 0.0, 0.0, 0.0),
    "sad": FaceExpression(0.0, -1.0, 0.35, -0.9, 0.0, 0.0),
    "surprise": FaceExpression(1.0, 0.0, 1.0, 0.0, 1.0, -0.6),
}
_INTENSITY_STD = 0.16  # between the images of one class
_SKIN_COLOURS = ((240, 200, 172), (224, 172, 136), (198, 140, 102), (160, 108, 76), (124, 84, 62))
_HAIR_COLOURS = ((30, 24, 22), (92, 58, 34), (196, 160, 96), (170, 170, 172))
_WHITE = (246, 244, 238)
_PUPIL_COLOUR = (34, 28, 30)
_THROAT_COLOUR = (60, 18, 24)
_LIP_TINT = (0.85, 0.45, 0.55)  # multiplies the skin colour
_MAX_DISTRACTOR_COUNT = 2

_LEFT_BROW = slice(17, 22)
_RIGHT_BROW = slice(22, 27)
_NOSE_BASE = slice(31, 36)
_LEFT_EYE = slice(36, 42)
_RIGHT_EYE = slice(42, 48)
_OUTER_LIPS = slice(48, 60)
_INNER_LIPS = slice(60, 68)


@dataclass(frozen=True)
class Person:
    """The appearance of one individual, which is the same in all of their images.

    Attributes:
        jaw_depth: The vertical distance from the top of the jaw line to the chin.
        eye_offset: The distance of each eye from the midline.
    """

    skin_colour: FloatArray
    hair_colour: FloatArray
    face_half_width: float
    jaw_depth: float
    eye_offset: float
    mouth_half_width: float

    @classmethod
    def sample(cls, rng: np.random.Generator) -> "Person":
        return cls(
            skin_colour=rng.choice(_SKIN_COLOURS) + rng.normal(0, 4, 3),
            hair_colour=rng.choice(_HAIR_COLOURS) + rng.normal(0, 6, 3),
            face_half_width=rng.uniform(0.52, 0.68),
            jaw_depth=rng.uniform(0.88, 1.0),
            eye_offset=rng.uniform(0.24, 0.29),
            mouth_half_width=rng.uniform(0.22, 0.27),
        )


def _compute_contour(
    centre: complex, half_width: float, half_height: float, point_count: int, curvature: float = 0
) -> ComplexArray:
    """Return points on an ellipse, clockwise from its left end. `curvature` raises both ends."""
    angles = np.linspace(0, 2 * np.pi, point_count, endpoint=False)
    x = -np.cos(angles)
    y = -np.sin(angles)
    return np.asarray(centre + half_width * x + 1j * (half_height * y + curvature * (0.4 - x**2)))


def _compute_landmarks(person: Person, expression: FaceExpression) -> ComplexArray:
    """Return the 68 landmarks: the jaw, brows, nose, eyes and lips, in that order."""
    mouth_opening = 0.11 * max(expression.mouth_open - 0.15, 0)
    angles = np.linspace(0, np.pi, 17)
    jaw_x = -person.face_half_width * np.cos(angles)
    jaw_y = (person.jaw_depth + mouth_opening / 2) * np.sin(angles) - 0.18
    jaw = jaw_x + 1j * jaw_y

    x = np.linspace(-1, 1, 5)
    brow_height = 0.16 + 0.06 * expression.brows_up + 0.025 * (1 - x**2)
    eye_half_height = 0.02 + 0.075 * max(expression.eyes_open, 0)
    brows = []
    eyes = []
    for side in (-1, 1):
        eye_centre = complex(side * person.eye_offset, -0.2)
        brow_slant = 0.05 * side * expression.frown * x
        brows.append(eye_centre + 0.15 * x - 1j * (brow_height + brow_slant))
        eyes.append(_compute_contour(eye_centre, 0.12, eye_half_height, point_count=6))

    nose_bridge = 1j * np.linspace(-0.18, 0.1, 4)
    nose_base = 0.1 * x + 1j * (0.18 - 0.02 * x**2)

    mouth_centre = 0.44j
    half_width = person.mouth_half_width * (1 + 0.28 * expression.mouth_wide)
    curvature = 0.11 * expression.smile
    outer_lips = _compute_contour(mouth_centre, half_width, mouth_opening + 0.06, 12, curvature)
    inner_lips = _compute_contour(mouth_centre, 0.85 * half_width, mouth_opening, 8, curvature)
    return np.concatenate([jaw, *brows, nose_bridge, nose_base, *eyes, outer_lips, inner_lips])


def _draw_distractors(canvas: Canvas, rng: np.random.Generator) -> None:
    """Draw skin-coloured ellipses near the border, so that colour alone does not find the face."""
    for _ in range(rng.integers(_MAX_DISTRACTOR_COUNT + 1)):
        centre = 1.1 * np.exp(2j * np.pi * rng.random())
        radius_x, radius_y = rng.uniform(0.15, 0.4, 2).tolist()
        canvas.fill_ellipse(centre, radius_x, radius_y, rng.choice(_SKIN_COLOURS))


def draw_face(person: Person, label: str, rng: np.random.Generator) -> Drawing:
    """Draw `person` in the expression `label`, with a random intensity, pose and lighting.

    The face fills exactly the outline of its landmarks, so they define its segmentation mask.
    """
    expression = FaceExpression._make(rng.normal(EXPRESSIONS[label], _INTENSITY_STD))
    points = _compute_landmarks(person, expression)
    canvas = Canvas(rng)
    _draw_distractors(canvas, rng)
    canvas.fill_ellipse(-0.3j, person.face_half_width + 0.12, 0.58, person.hair_colour)
    canvas.fill_ellipse(1j, 0.3, 0.55, person.skin_colour * 0.8)  # the neck
    canvas.fill_polygon(compute_outline(points), person.skin_colour)
    canvas.draw_polyline(points[_LEFT_BROW], thickness=2)
    canvas.draw_polyline(points[_RIGHT_BROW], thickness=2)
    canvas.draw_polyline(points[_NOSE_BASE], thickness=1)
    for eye in (points[_LEFT_EYE], points[_RIGHT_EYE]):
        canvas.fill_polygon(eye, _WHITE)
        canvas.fill_ellipse(eye.mean(), 0.05, min(np.ptp(eye.imag) / 2, 0.05), _PUPIL_COLOUR)
    canvas.fill_polygon(points[_OUTER_LIPS], person.skin_colour * _LIP_TINT)
    shows_teeth = expression.mouth_wide > 0 and expression.mouth_open > 0.2
    canvas.fill_polygon(points[_INNER_LIPS], _WHITE if shows_teeth else _THROAT_COLOUR)
    return Drawing(apply_lighting(canvas.pixels, rng), canvas.project(points) - 0.5)
