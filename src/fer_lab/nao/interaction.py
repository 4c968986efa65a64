"""The robot's main loop: read a frame, classify it, and respond to a stable expression."""

import math
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Annotated

from annotated_types import Le

from fer_lab.errors import TransientError
from fer_lab.inference.predictor import Predictor
from fer_lab.nao.client import NaoClient, RobotError
from fer_lab.nao.debouncer import Debouncer
from fer_lab.nao.responses import DEFAULT_RESPONSES_PATH, Response, read_responses
from fer_lab.progress import Progress
from fer_lab.types import NonNegativeFloat, PositiveFloat, PositiveInt

_RECONNECT_INTERVAL_SECONDS = 0.5
_EMPTY_FRAME_TIMEOUT_SECONDS = 5  # after which the client reconnects and subscribes again


@dataclass(frozen=True)
class RobotSettings:
    """`configs/robot.yaml` describes each field. `patience` is the timeout for reconnecting.

    Times are in seconds.
    """

    run: Path
    url: str
    responses: Path | None
    min_confidence: Annotated[NonNegativeFloat, Le(1)]
    hold: NonNegativeFloat
    forget: PositiveFloat
    fps: Annotated[PositiveInt, Le(30)]
    patience: NonNegativeFloat
    duration: PositiveFloat | None


class _InteractionLoop:
    def __init__(
        self,
        settings: RobotSettings,
        predictor: Predictor,
        responses: Mapping[str, Response],
        client: NaoClient,
        progress: Progress,
    ) -> None:
        self._settings = settings
        self._predictor = predictor
        self._responses = responses
        self._client = client
        self._progress = progress
        self._debouncer = Debouncer(settings.hold, settings.forget)
        self._last_frame_time = time.monotonic()
        self._end_time = self._last_frame_time + (settings.duration or math.inf)

    def run(self) -> None:
        frame_interval = 1 / self._settings.fps
        while time.monotonic() < self._end_time:
            next_frame_time = time.monotonic() + frame_interval
            try:
                self._process_frame()
            except RobotError as error:
                self._progress.log_message(f"Lost the robot: {error}. Reconnecting.")
                self._reconnect()
            time.sleep(max(0, next_frame_time - time.monotonic()))

    def _process_frame(self) -> None:
        frame = self._client.read_frame()
        now = time.monotonic()
        if frame is None:
            # An empty frame counts against the current expression, as an abstention does.
            self._debouncer.add_frame(now, None)
            if now - self._last_frame_time > _EMPTY_FRAME_TIMEOUT_SECONDS:
                raise RobotError("its camera sends empty frames")
            return
        largest_face = self._predictor.predict_frame(frame, self._settings.min_confidence)[0]
        has_face = largest_face.status != "no_face"
        expression = self._debouncer.add_frame(now, largest_face.predicted, has_face)
        if expression:
            self._send_response(expression)
        self._last_frame_time = time.monotonic()

    def _send_response(self, expression: str) -> None:
        response = self._responses.get(expression)
        if response is None:
            self._progress.log_message(f"{expression}: no response")
            return
        actions = [action for action in astuple(response) if action]
        self._progress.log_message(f"{expression}: {', '.join(actions)}")
        for failure in self._client.execute_response(response):
            self._progress.log_message(f"The robot could not {failure}.")
        self._debouncer.reset_timers()

    def _reconnect(self) -> None:
        """Retry until connected or `duration` ends. Raise once `patience` seconds have passed."""
        self._debouncer.reset_timers()
        deadline = time.monotonic() + self._settings.patience
        while time.monotonic() < self._end_time:
            time.sleep(_RECONNECT_INTERVAL_SECONDS)
            try:
                self._client.connect()
            except RobotError as error:
                if time.monotonic() > deadline:
                    raise TransientError(
                        f"Could not reconnect to the robot at {self._client.url} within "
                        f"patience={self._settings.patience:g} s: {error}."
                    ) from error
            else:
                self._progress.log_message("Reconnected.")
                self._last_frame_time = time.monotonic()
                return


def run_interaction(settings: RobotSettings, predictor: Predictor, progress: Progress) -> None:
    """Connect to the robot, and respond to expressions until `settings.duration` or Ctrl-C."""
    responses = read_responses(settings.responses or DEFAULT_RESPONSES_PATH, predictor.classes)
    classes_without_response = [name for name in predictor.classes if name not in responses]
    if classes_without_response:
        progress.log_message(f"There is no response to: {', '.join(classes_without_response)}.")
    with closing(NaoClient(settings.url, settings.fps)) as client:
        try:
            client.connect()
        except RobotError as error:
            raise TransientError(f"Cannot use the robot at {client.url}: {error}.") from error
        progress.log_message(f"Reading frames from {client.url}. Press Ctrl-C to stop.")
        try:
            _InteractionLoop(settings, predictor, responses, client, progress).run()
        finally:
            try:
                client.rest()
            except RobotError as error:
                progress.log_message(f"The robot could not rest ({error}). Its motors may be on.")
