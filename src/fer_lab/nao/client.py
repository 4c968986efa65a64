"""A network client for a NAO's camera, speech and motion. Every remote call has a timeout."""

import time
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from fer_lab.errors import ConfigError
from fer_lab.nao.naoqi import (
    DEFAULT_PORT,
    RGB_CHANNEL_COUNT,
    RGB_COLOUR_SPACE,
    TOP_CAMERA,
    VGA_RESOLUTION,
    import_qi,
)
from fer_lab.nao.responses import Response
from fer_lab.types import ImageArray

_CALL_TIMEOUT_SECONDS = 5
_ACTION_TIMEOUT_SECONDS = 60
_POLL_INTERVAL_MILLISECONDS = 100
_POSTURE_SPEED = 0.5  # a fraction of the maximum
_SUBSCRIBER_NAME = "fer_lab"

# Indices into the result of `ALVideoDevice.getImageRemote`.
_WIDTH_FIELD = 0
_HEIGHT_FIELD = 1
_PIXELS_FIELD = 6


class RobotError(Exception):
    """A remote call timed out or was refused. The message is a clause, to embed in a sentence."""


def normalize_url(url: str) -> str:
    """Return `url` as tcp://HOST:PORT, with the default port if it has none."""
    with suppress(ValueError):  # a malformed host or port
        parts = urlsplit(url)
        if parts.scheme == "tcp" and parts.hostname and not parts.path.strip("/"):
            address = parts.netloc if parts.port else f"{parts.netloc}:{DEFAULT_PORT}"
            return f"tcp://{address}"
    raise ConfigError(f"url={url}: it must have the form tcp://HOST:{DEFAULT_PORT}.")


def _wait_for_result(future: Any, timeout_seconds: float = _CALL_TIMEOUT_SECONDS) -> Any:
    deadline = time.monotonic() + timeout_seconds
    while not future.isFinished():
        if time.monotonic() > deadline:
            raise RobotError(f"the call timed out after {timeout_seconds} s")
        future.wait(_POLL_INTERVAL_MILLISECONDS)  # Ctrl-C cannot interrupt this call
    try:
        return future.value()
    except RuntimeError as error:
        raise RobotError(" ".join(str(error).split())) from error


class NaoClient:
    """A session with one robot. Call `connect` before any other method."""

    def __init__(self, url: str, fps: int) -> None:
        self.url = normalize_url(url)
        self._fps = fps
        self._qi = import_qi()
        self._session: Any = None
        self._services: dict[str, Any] = {}
        self._subscription = ""
        self._has_enabled_motors = False

    def connect(self) -> None:
        """Open a new session and subscribe to the camera, also after a lost connection.

        The robot keeps the subscription of a lost session, and allows only six, so the previous
        one is released first.
        """
        self._open_session()
        self._unsubscribe_camera()
        subscription = self._call_async(
            "ALVideoDevice",
            "subscribeCamera",
            _SUBSCRIBER_NAME,
            TOP_CAMERA,
            VGA_RESOLUTION,
            RGB_COLOUR_SPACE,
            self._fps,
        )
        self._subscription = _wait_for_result(subscription)
        if not self._subscription:
            raise RobotError(
                "its camera accepts no more subscribers; restarting the robot releases them"
            )

    def read_frame(self) -> ImageArray | None:
        """Return RGB pixels of shape (height, width, 3), or None for an empty or partial frame."""
        request = self._call_async("ALVideoDevice", "getImageRemote", self._subscription)
        fields = _wait_for_result(request)
        if not fields or len(fields) <= _PIXELS_FIELD:
            return None
        pixels = fields[_PIXELS_FIELD]
        if not isinstance(pixels, bytes | bytearray) or not pixels:
            return None
        width = fields[_WIDTH_FIELD]
        height = fields[_HEIGHT_FIELD]
        if len(pixels) != height * width * RGB_CHANNEL_COUNT:
            return None
        return np.frombuffer(pixels, np.uint8).reshape(height, width, RGB_CHANNEL_COUNT)

    def execute_response(self, response: Response) -> list[str]:
        """Speak while moving to the posture and then running the behavior.

        Returns:
            A verb phrase for each action that failed. A failure does not stop the other actions.
        """
        failures = []
        speech = None
        if response.say:
            try:
                speech = self._call_async("ALTextToSpeech", "say", response.say)
            except RobotError as error:
                failures.append(f"speak ({error})")
        if response.posture:
            failures += self._move(
                "ALRobotPosture", "goToPosture", response.posture, _POSTURE_SPEED
            )
        if response.behavior:
            failures += self._move("ALBehaviorManager", "runBehavior", response.behavior)
        if speech is not None:
            try:
                _wait_for_result(speech, _ACTION_TIMEOUT_SECONDS)
            except RobotError as error:
                failures.append(f"speak ({error})")
        return failures

    def rest(self) -> None:
        """Crouch and turn the motors off, if this client turned them on. Retry in a new session."""
        if not self._has_enabled_motors:
            return
        try:
            _wait_for_result(self._call_async("ALMotion", "rest"), _ACTION_TIMEOUT_SECONDS)
        except RobotError:
            self._open_session()
            _wait_for_result(self._call_async("ALMotion", "rest"), _ACTION_TIMEOUT_SECONDS)
        self._has_enabled_motors = False

    def close(self) -> None:
        if self._session:
            self._unsubscribe_camera()
        self._close_session()

    def _open_session(self) -> None:
        self._close_session()
        self._session = self._qi.Session()
        try:
            _wait_for_result(self._session.connect(self.url, _async=True))
        except RobotError as error:
            raise RobotError("the connection failed") from error

    def _call_async(self, service: str, method: str, *arguments: object) -> Any:
        """Start a remote call, and return its future."""
        try:
            if service not in self._services:
                request = self._session.service(service, _async=True)
                self._services[service] = _wait_for_result(request)
            return getattr(self._services[service], method)(*arguments, _async=True)
        except (RuntimeError, AttributeError) as error:
            raise RobotError(str(error)) from error

    def _move(self, service: str, method: str, name: str, *arguments: object) -> list[str]:
        """Turn the motors on and run the posture or behavior `name`. Return its failure, if any."""
        self._has_enabled_motors = True  # before the call, which Ctrl-C does not cancel
        try:
            _wait_for_result(self._call_async("ALMotion", "wakeUp"), _ACTION_TIMEOUT_SECONDS)
            movement = self._call_async(service, method, name, *arguments)
            result = _wait_for_result(movement, _ACTION_TIMEOUT_SECONDS)
        except RobotError as error:
            return [f"run {name} ({error})"]
        # `goToPosture` returns whether it succeeded, and `runBehavior` returns None.
        return [f"reach {name}"] if result is False else []

    def _unsubscribe_camera(self) -> None:
        if not self._subscription:
            return
        with suppress(RobotError):  # a robot that restarted no longer has the subscription
            _wait_for_result(self._call_async("ALVideoDevice", "unsubscribe", self._subscription))
            self._subscription = ""

    def _close_session(self) -> None:
        self._services.clear()
        if self._session:
            with suppress(RobotError):
                _wait_for_result(self._session.close(_async=True))
        self._session = None
