"""Draws one dog's face, in the coordinates that `canvas` defines.

A `side` is -1 for the left of the image and 1 for its right.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fer_lab.data.readers.synthetic.canvas import Canvas, Drawing, apply_lighting
from fer_lab.types import FloatArray


class DogExpression(NamedTuple):
    """The intensity of each facial action, from about -1 to 1."""

    ears_up: float
    eyes_open: float
    frown: float
    smile: float
    mouth_open: float
    teeth: float
    tongue: float


EXPRESSIONS = {
    "normal": DogExpression(0.3, 0.55, 0.0, 0.1, 0.0, 0.0, 0.0),
    "happy": DogExpression(0.5, 0.55, -0.1, 0.9, 0.8, 0.0, 1.0),
    "sad": DogExpression(-0.5, 0.3, -0.9, -0.8, 0.0, 0.0, 0.0),
    "angry": DogExpression(0.6, 0.35, 1.0, -0.3, 0.65, 1.0, 0.0),
    "fear": DogExpression(-0.9, 1.0, -0.6, -0.4, 0.3, 0.3, 0.0),
}
_INTENSITY_STD = 0.22  # between the images of one class
_COAT_COLOURS = ((214, 168, 98), (150, 100, 60), (232, 224, 208), (150, 150, 155), (110, 88, 76))
_BLACK = (24, 18, 18)
_WHITE = (248, 246, 240)
_MOUTH_COLOUR = (52, 16, 20)
_TONGUE_COLOUR = (232, 128, 140)
_LIP_POINT_COUNT = 13
_LIP_CENTRE_INDEX = _LIP_POINT_COUNT // 2


@dataclass(frozen=True)
class Dog:
    """The appearance of one individual, which is the same in all of its images.

    Attributes:
        head_width: Like `head_height`, `muzzle_width` and `ear_length`, a semi-axis of an ellipse.
        eye_offset: The distance of each eye from the midline.
        has_blaze: Whether a light stripe runs down the forehead.
        patch_side: The side of the eye with a dark patch, or 0 for none.
    """

    coat_colour: FloatArray
    muzzle_colour: FloatArray
    ear_colour: FloatArray
    head_width: float
    head_height: float
    muzzle_width: float
    eye_offset: float
    ear_length: float
    has_drop_ears: bool
    has_blaze: bool
    patch_side: int

    @classmethod
    def sample(cls, rng: np.random.Generator) -> "Dog":
        coat_colour = rng.choice(_COAT_COLOURS) * rng.uniform(0.9, 1.08) + rng.normal(0, 6, 3)
        return cls(
            coat_colour=coat_colour,
            muzzle_colour=coat_colour + (245 - coat_colour) * rng.uniform(0.25, 0.9),
            ear_colour=coat_colour * rng.uniform(0.5, 0.9),
            head_width=rng.uniform(0.6, 0.74),
            head_height=rng.uniform(0.62, 0.74),
            muzzle_width=rng.uniform(0.36, 0.46),
            eye_offset=rng.uniform(0.26, 0.33),
            ear_length=rng.uniform(0.26, 0.38),
            has_drop_ears=rng.random() < 0.5,
            has_blaze=rng.random() < 0.3,
            patch_side=int(rng.choice([-1, 0, 0, 0, 0, 1])),
        )


def _draw_ear(canvas: Canvas, dog: Dog, expression: DogExpression, side: int) -> complex:
    """Draw one ear, and return its base."""
    base = complex(side * dog.head_width * 0.72, -dog.head_height * 0.62)
    resting_elevation = -0.7 if dog.has_drop_ears else 0.55  # radians
    elevation = resting_elevation + 0.65 * expression.ears_up
    axis = complex(side * np.cos(elevation), -np.sin(elevation)) * dog.ear_length
    if dog.has_drop_ears:
        angle = float(np.angle(axis))
        canvas.fill_ellipse(base + 0.8 * axis, dog.ear_length, 0.16, dog.ear_colour, angle)
    else:
        triangle = [base + 0.6j * axis, base + 1.7 * axis, base - 0.6j * axis]
        canvas.fill_polygon(triangle, dog.ear_colour)
    return base


def _draw_eye(
    canvas: Canvas, dog: Dog, expression: DogExpression, side: int, yaw: float
) -> complex:
    """Draw one eye and its brow, and return the eye's centre."""
    centre = complex(side * dog.eye_offset + yaw, -0.2)
    if side == dog.patch_side:
        canvas.fill_ellipse(centre, 0.21, 0.23, dog.coat_colour * 0.7)
    half_height = 0.03 + 0.12 * max(expression.eyes_open, 0)
    angle = -side * 0.35 * expression.frown
    canvas.fill_ellipse(centre, 0.135, half_height, _WHITE, angle)
    canvas.fill_ellipse(centre, 0.08, min(half_height, 0.085), _BLACK, angle)
    brow_centre = centre - 1j * (half_height + 0.09)
    brow_ends = np.array([-0.14, 0.14]) * np.exp(1.5j * angle)
    canvas.draw_polyline(brow_centre + brow_ends, thickness=2)
    return centre


def _draw_muzzle(canvas: Canvas, dog: Dog, expression: DogExpression, yaw: float) -> complex:
    """Draw the muzzle, the mouth and the nose, and return the nose's centre."""
    nose = complex(1.6 * yaw, 0.1)
    opening = 0.32 * max(expression.mouth_open - 0.1, 0)
    muzzle_centre = nose + 0.22j + 0.4j * opening
    canvas.fill_ellipse(muzzle_centre, dog.muzzle_width, 0.31 + 0.4 * opening, dog.muzzle_colour)
    x = np.linspace(-1, 1, _LIP_POINT_COUNT)
    smile_curve = 0.17j * expression.smile * (0.4 - x**2)
    upper_lip = nose + x * dog.muzzle_width * 0.8 + 0.26j + smile_curve
    if opening > 0:
        lower_lip = upper_lip + 1j * opening * np.sqrt(1 - x**2)
        canvas.fill_polygon(np.concatenate([upper_lip, lower_lip[::-1]]), _MOUTH_COLOUR)
        if expression.tongue > 0.5:
            tongue_centre = lower_lip[_LIP_CENTRE_INDEX]
            canvas.fill_ellipse(tongue_centre, 0.12, 0.16 * expression.tongue, _TONGUE_COLOUR)
        if expression.teeth > 0.4:
            for index in (3, 5, 7, 9):
                tip = upper_lip[index] + 0.7j * opening * expression.teeth
                canvas.fill_polygon([upper_lip[index - 1], tip, upper_lip[index + 1]], _WHITE)
    canvas.draw_polyline(upper_lip, thickness=2)
    canvas.draw_polyline([nose, upper_lip[_LIP_CENTRE_INDEX]], thickness=1)
    canvas.fill_ellipse(nose, 0.13, 0.09, _BLACK)
    return nose


def draw_dog(dog: Dog, label: str, rng: np.random.Generator) -> Drawing:
    """Draw `dog` in the expression `label`, with a random intensity, pose and lighting.

    The landmarks are the crown, left ear, left eye, nose, right ear and right eye.
    """
    expression = DogExpression._make(rng.normal(EXPRESSIONS[label], _INTENSITY_STD))
    yaw = rng.normal(0, 0.04)  # a horizontal offset of the features within the head
    canvas = Canvas(rng)
    canvas.fill_ellipse(1j, dog.head_width * 0.9, 0.6, dog.coat_colour * 0.8)  # the chest
    canvas.fill_ellipse(0, dog.head_width, dog.head_height, dog.coat_colour)
    if dog.has_blaze:
        canvas.fill_ellipse(yaw - 0.25j, 0.09, 0.38, dog.muzzle_colour)
    left_ear = _draw_ear(canvas, dog, expression, side=-1)
    right_ear = _draw_ear(canvas, dog, expression, side=1)
    left_eye = _draw_eye(canvas, dog, expression, side=-1, yaw=yaw)
    right_eye = _draw_eye(canvas, dog, expression, side=1, yaw=yaw)
    nose = _draw_muzzle(canvas, dog, expression, yaw)
    crown = -1j * dog.head_height
    landmarks = canvas.project([crown, left_ear, left_eye, nose, right_ear, right_eye])
    return Drawing(apply_lighting(canvas.pixels, rng), landmarks)
