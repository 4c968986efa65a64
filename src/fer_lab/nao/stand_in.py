"""`python -m fer_lab.nao.stand_in VIDEO`: a simulated robot on loopback that prints each call."""

import argparse
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from fer_lab.errors import ConfigError, UserError
from fer_lab.faces.video import read_frames
from fer_lab.nao.naoqi import (
    DEFAULT_PORT,
    RGB_CHANNEL_COUNT,
    RGB_COLOUR_SPACE,
    TOP_CAMERA,
    VGA_RESOLUTION,
    import_qi,
)
from fer_lab.types import ImageArray

FrameReader = Callable[[], ImageArray | None]
"""Returns the camera's current RGB frame, or None for an empty frame."""
CallLogger = Callable[[str], None]
"""Receives a line for each call that a client makes. Services call it from several threads."""

_VGA_SIZE = (640, 480)
_SUPPORTED_CAMERA_MODE = (TOP_CAMERA, VGA_RESOLUTION, RGB_COLOUR_SPACE)
_MAX_SUBSCRIBER_COUNT = 6
_MAX_ADVANCE_SECONDS = 2
_MAX_PORT = 65535
_IDLE_INTERVAL_SECONDS = 0.2


def _loop_video(video: Path) -> Iterator[tuple[float, ImageArray]]:
    """Yield each frame's end time and pixels, and restart the video whenever it ends."""
    end_seconds = 0.0
    while True:
        loop_start_seconds = end_seconds
        for frame in read_frames(video):
            end_seconds = loop_start_seconds + frame.end_seconds
            yield end_seconds, frame.pixels


class VideoPlayer:
    """Plays a video in a loop, in real time. It pauses while no client reads frames."""

    def __init__(self, video: Path) -> None:
        self._frames = _loop_video(video)
        self._frame_end_seconds, self._pixels = next(self._frames)
        self._position_seconds = 0.0
        self._last_read_time: float | None = None

    def read_frame(self) -> ImageArray:
        """Return the current frame, padded to VGA size."""
        now = time.monotonic()
        if self._last_read_time is not None:
            self._position_seconds += min(now - self._last_read_time, _MAX_ADVANCE_SECONDS)
        self._last_read_time = now
        while self._frame_end_seconds < self._position_seconds:
            self._frame_end_seconds, self._pixels = next(self._frames)
        return np.asarray(ImageOps.pad(Image.fromarray(self._pixels), _VGA_SIZE))


def _encode_frame(pixels: ImageArray | None) -> tuple[Any, ...]:
    """Return the fields of `ALVideoDevice.getImageRemote`."""
    height, width = (0, 0) if pixels is None else pixels.shape[:2]
    data = bytearray() if pixels is None else bytearray(pixels.tobytes())
    seconds, microseconds = divmod(time.time_ns() // 1000, 10**6)
    view_angles = (0.0, 0.0, 0.0, 0.0)
    return (
        width,
        height,
        RGB_CHANNEL_COUNT,
        RGB_COLOUR_SPACE,
        seconds,
        microseconds,
        data,
        TOP_CAMERA,
        *view_angles,
    )


# The services below have NAOqi's class and method names.


def _create_camera_service(read_frame: FrameReader, log_call: CallLogger) -> object:
    qi = import_qi()
    frame_lock = threading.Lock()
    subscribers: set[str] = set()

    class ALVideoDevice:
        def subscribeCamera(
            self, name: str, camera: int, resolution: int, colour_space: int, fps: int
        ) -> str:
            is_supported = (camera, resolution, colour_space) == _SUPPORTED_CAMERA_MODE
            if not is_supported or len(subscribers) >= _MAX_SUBSCRIBER_COUNT:
                return ""
            candidates = (f"{name}_{number}" for number in count())
            handle = next(candidate for candidate in candidates if candidate not in subscribers)
            subscribers.add(handle)
            log_call(f"subscribe: {handle}")
            return handle

        def unsubscribe(self, handle: str) -> bool:
            if handle not in subscribers:
                return False
            subscribers.remove(handle)
            log_call(f"unsubscribe: {handle}")
            return True

        # Without the signature, qi would send the pixels as their repr.
        @qi.bind("(iiiiiiriffff)", [qi.String])  # type: ignore[untyped-decorator]
        def getImageRemote(self, handle: str) -> tuple[Any, ...]:
            with frame_lock:
                pixels = read_frame() if handle in subscribers else None
            return _encode_frame(pixels)

    return ALVideoDevice()


def _create_services(read_frame: FrameReader, log_call: CallLogger) -> dict[str, object]:
    class ALTextToSpeech:
        def say(self, text: str) -> None:
            log_call(f"say: {text}")

    class ALMotion:
        def wakeUp(self) -> None:
            """The stand-in has no motors to turn on."""

        def rest(self) -> None:
            log_call("rest")

    class ALRobotPosture:
        def goToPosture(self, name: str, speed: float) -> bool:
            log_call(f"posture: {name}")
            return True

    class ALBehaviorManager:
        def runBehavior(self, name: str) -> None:
            log_call(f"behavior: {name}")

    return {
        "ALVideoDevice": _create_camera_service(read_frame, log_call),
        "ALTextToSpeech": ALTextToSpeech(),
        "ALMotion": ALMotion(),
        "ALRobotPosture": ALRobotPosture(),
        "ALBehaviorManager": ALBehaviorManager(),
    }


class StandIn:
    """A NAOqi server on loopback, which listens from construction. Port 0 takes any free port.

    Its camera subscriptions survive `close` and `start_server`, as a robot's survive a lost
    connection.
    """

    def __init__(self, read_frame: FrameReader, log_call: CallLogger, port: int = 0) -> None:
        self.services = _create_services(read_frame, log_call)
        self.url = f"tcp://127.0.0.1:{port}"
        self.start_server()

    def start_server(self) -> None:
        """Listen at `url`, and update it with the port that was bound."""
        self._session = import_qi().Session()
        try:
            self._session.listenStandalone(self.url)
        except RuntimeError as error:
            raise ConfigError(f"Cannot listen at {self.url}. Choose another port.") from error
        for name, service in self.services.items():
            self._session.registerService(name, service)
        self.url = str(self._session.endpoints()[0])

    def close(self) -> None:
        self._session.close()


def _print_line(line: str) -> None:
    """Print with a single write, so that lines from several threads do not interleave."""
    print(f"{line}\n", end="", flush=True)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m fer_lab.nao.stand_in", description=__doc__)
    parser.add_argument("video", type=Path, help="the video that the camera plays in a loop")
    parser.add_argument("--port", type=int, default=DEFAULT_PORT, help="0 takes any free port")
    arguments = parser.parse_args()
    if not 0 <= arguments.port <= _MAX_PORT:
        parser.error(f"--port must be from 0 to {_MAX_PORT}")
    return arguments


def main() -> None:
    arguments = _parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        robot = StandIn(VideoPlayer(arguments.video).read_frame, _print_line, arguments.port)
    except UserError as error:
        sys.exit(f"Error: {error}")
    with closing(robot), suppress(KeyboardInterrupt):
        _print_line(f"A stand-in robot listens at {robot.url}")
        while True:
            time.sleep(_IDLE_INTERVAL_SECONDS)
    os._exit(0)  # qi's threads free the services late, and abort if Python is shutting down


if __name__ == "__main__":
    main()
