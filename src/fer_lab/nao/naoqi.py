"""The `qi` package, which implements NAOqi's protocol, and the constants of `ALVideoDevice`."""

import os
from typing import Any

from fer_lab.errors import MissingDependencyError

DEFAULT_PORT = 9559
TOP_CAMERA = 0
VGA_RESOLUTION = 2
RGB_COLOUR_SPACE = 11
RGB_CHANNEL_COUNT = 3


def import_qi() -> Any:
    """Return the `qi` module, with its logging silenced unless FER_LAB_DEBUG is set."""
    try:
        import qi
    except ImportError as error:
        raise MissingDependencyError(
            'The robot needs the extra, on Python 3.12: pip install ".[robot]".'
        ) from error
    if not os.environ.get("FER_LAB_DEBUG"):
        qi.logging.setLevel(qi.logging.FATAL)
    return qi
