"""The robot client, against the stand-in over the real protocol on loopback."""

import signal
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from helpers import compose_config, finish_command, start_command, write_clip

from fer_lab.errors import ConfigError, DataError, TransientError, UserError
from fer_lab.inference.prediction import Prediction
from fer_lab.nao.client import normalize_url
from fer_lab.nao.debouncer import Debouncer
from fer_lab.nao.interaction import RobotSettings, run_interaction
from fer_lab.nao.responses import DEFAULT_RESPONSES_PATH, Response, read_responses
from fer_lab.nao.stand_in import StandIn
from fer_lab.progress import Progress
from fer_lab.validation import build_settings

# A sequence of frames is a string with one of these symbols per frame.
FRAME_COLOURS = {
    "H": (255, 0, 0),  # happy
    "S": (0, 0, 255),  # sad
    "B": (0, 255, 0),  # bored, which has no response
    "?": (99, 0, 0),  # below min_confidence
    " ": (0, 0, 0),  # no face
}
EMPTY_FRAME = "-"

SAY_HAPPY = "say: You look happy. Can you share it with me?"
SAY_SAD = "say: I'll be unhappy if you're sad."
SUBSCRIBE = "subscribe: fer_lab_0"
UNSUBSCRIBE = "unsubscribe: fer_lab_0"
REST = "rest"


def make_frame(symbol):
    return np.full((48, 64, 3), FRAME_COLOURS[symbol], np.uint8)


class ColourPredictor:
    """Predicts a class for each primary colour, with its brightness as the confidence."""

    classes = ("Smiling", "bored", "SADNESS")

    def predict_frame(self, frame, min_confidence=0):
        height, width, _ = frame.shape
        colour = frame[height // 2, width // 2] / 255
        if colour.max() < 0.1:
            largest_face = Prediction("no_face")
        elif colour.max() < min_confidence:
            largest_face = Prediction("abstained")
        else:
            status = "whole_frame" if colour[2] else "ok"  # both must get a response
            largest_face = Prediction(status, self.classes[colour.argmax()])
        smaller_face = Prediction("ok", "bored")
        return [largest_face, smaller_face]


class RecordingProgress(Progress):
    def __init__(self):
        self.messages = []

    def log_message(self, message):
        self.messages.append(message)


class Scenario(ColourPredictor):
    """A stand-in robot that serves `frames`, and a predictor that raises Ctrl-C after the last."""

    def __init__(self, frames):
        pytest.importorskip("qi")
        self.remaining_frames = list(frames)
        self.robot_calls = []
        self.robot = StandIn(self._read_frame, self.robot_calls.append)
        self.progress = RecordingProgress()
        self.before_prediction = lambda: None

    def _read_frame(self):
        symbol = self.remaining_frames.pop(0) if self.remaining_frames else " "
        return None if symbol == EMPTY_FRAME else make_frame(symbol)

    def predict_frame(self, frame, min_confidence=0):
        if not self.remaining_frames:
            raise KeyboardInterrupt
        self.before_prediction()
        return super().predict_frame(frame, min_confidence)

    def run(self, *overrides):
        """Return the calls that the robot received, except postures, which race with speech."""
        defaults = ["run=run", f"url={self.robot.url}", "hold=0", "fps=30", "duration=60"]
        config = compose_config(*defaults, *overrides, name="robot")
        settings = build_settings(RobotSettings, config)
        with closing(self.robot), pytest.raises(KeyboardInterrupt):
            run_interaction(settings, self, self.progress)
        return [call for call in self.robot_calls if not call.startswith("posture")]


def test_robot_responds_once_per_stable_expression_and_unsubscribes():
    scenario = Scenario("--  ????SHSHHHH-HHH??HHHSSSSBBBSSS ")
    assert scenario.run() == [SUBSCRIBE, SAY_HAPPY, SAY_SAD, SAY_SAD, REST, UNSUBSCRIBE]
    assert scenario.robot_calls.count("posture: Stand") == 2
    assert scenario.progress.messages[0] == "There is no response to: bored."


def test_reconnection_releases_lost_subscription_and_repeats_no_response():
    frames_after_restart = "HHHHHSSS "
    scenario = Scenario("HHHH" + frames_after_restart)

    def restart_server():
        if len(scenario.remaining_frames) == len(frames_after_restart):
            scenario.robot.close()
            scenario.robot.start_server()

    scenario.before_prediction = restart_server
    expected = [SUBSCRIBE, SAY_HAPPY, UNSUBSCRIBE, SUBSCRIBE, SAY_SAD, REST, UNSUBSCRIBE]
    assert scenario.run() == expected
    assert "Reconnected." in scenario.progress.messages


def test_empty_frame_timeout_renews_subscription(monkeypatch):
    monkeypatch.setattr("fer_lab.nao.interaction._EMPTY_FRAME_TIMEOUT_SECONDS", 0.1)
    robot_calls = Scenario("------HHH ").run()
    assert robot_calls.count(SUBSCRIBE) >= 2
    assert SAY_HAPPY in robot_calls


def test_lost_or_unreachable_robot_raises_transient_error():
    scenario = Scenario("HHH")
    scenario.before_prediction = scenario.robot.close
    with pytest.raises(TransientError, match=r"Could not reconnect .* within patience=0 s"):
        scenario.run("patience=0")
    expected = f"Cannot use the robot at {scenario.robot.url}: the connection failed"
    with pytest.raises(TransientError, match=expected):
        scenario.run()


def test_robot_that_never_moved_is_not_sent_to_rest():
    assert Scenario("??? ").run() == [SUBSCRIBE, UNSUBSCRIBE]


@pytest.mark.parametrize("is_reachable", [True, False])
def test_robot_rests_after_error_and_lost_session(is_reachable):
    scenario = Scenario("HHH  ")

    def fail_after_movement():
        if SAY_HAPPY in scenario.robot_calls:
            scenario.robot.close()
            if is_reachable:
                scenario.robot.start_server()
            raise ZeroDivisionError

    scenario.before_prediction = fail_after_movement
    with pytest.raises(ZeroDivisionError):
        scenario.run()
    assert (REST in scenario.robot_calls) == is_reachable
    assert ("motors may be on" in scenario.progress.messages[-1]) != is_reachable


def test_refused_movement_is_logged_and_other_actions_continue():
    class FailingBehaviorManager:
        def runBehavior(self, name):
            raise RuntimeError(f"{name} is not installed")

    Path("custom.yaml").write_text("smiling: {say: Grüezi, behavior: dance}\nsadness: {say: Oh}")
    scenario = Scenario("HHHSSS ")
    scenario.robot.close()
    scenario.robot.services["ALBehaviorManager"] = FailingBehaviorManager()
    scenario.robot.start_server()
    assert scenario.run("responses=custom.yaml")[1:-1] == ["say: Grüezi", "say: Oh", REST]
    assert any(
        "could not run dance" in message and "not installed" in message
        for message in scenario.progress.messages
    )


def start_robot_command(*overrides):
    """Start `python -m fer_lab.robot`, with `ColourPredictor` in place of a run's model."""
    code = (
        f"import runpy, sys; sys.path.append({str(Path(__file__).parent)!r})\n"
        "from test_robot import ColourPredictor\n"
        "from fer_lab.inference import predictor, saved_model\n"
        "predictor.Predictor = saved_model.SavedModel.open = lambda *_: ColourPredictor()\n"
        "runpy.run_module('fer_lab.robot', run_name='__main__')"
    )
    return subprocess.Popen(
        [sys.executable, "-c", code, *overrides],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def test_robot_command_controls_stand_in_command():
    pytest.importorskip("qi")
    clip = write_clip(Path("clip.avi"), [make_frame(symbol) for symbol in " HHHHHHHHH"], fps=5)
    stand_in = start_command(clip, "--port=0", module="nao.stand_in", plug_ins=None)
    watchdog = threading.Timer(120, stand_in.kill)  # readline would block if the client died
    watchdog.start()
    try:
        url = stand_in.stdout.readline().split()[-1]
        assert url.startswith("tcp://127.0.0.1:")
        client = start_robot_command("run=my run (1)", f"url={url}", "hold=0.3", "duration=60")
        assert stand_in.stdout.readline() == f"{SUBSCRIBE}\n"
        robot_calls = {stand_in.stdout.readline().strip() for _ in range(2)}
        client.send_signal(signal.SIGTERM)
        assert finish_command(client).endswith("StandInit\n\nStopped.\n")
        assert robot_calls == {SAY_HAPPY, "posture: StandInit"}
    finally:
        watchdog.cancel()
        stand_in.terminate()
        remaining_output = finish_command(stand_in)
    assert remaining_output == f"{REST}\n{UNSUBSCRIBE}\n"


def test_url_has_no_default():
    with pytest.raises(UserError, match="url needs a value"):
        compose_config("run=run", name="robot")


@pytest.mark.parametrize("url", ["tcp://127.0.0.1", "tcp://127.0.0.1:9559/"])
def test_url_is_normalized(url):
    assert normalize_url(url) == "tcp://127.0.0.1:9559"


@pytest.mark.parametrize(
    "url", ["127.0.0.1:9559", "http://127.0.0.1", "tcp://:9559", "tcp://127.0.0.1:nao"]
)
def test_malformed_url_is_refused(url):
    with pytest.raises(ConfigError, match="tcp://HOST:9559"):
        normalize_url(url)


@pytest.mark.parametrize(
    ("frames", "expected_events"),
    [
        ("H" * 8, {}),
        ("H" * 40, {8: "H"}),
        ("HHHHSHHHH", {8: "H"}),
        ("HS" * 20, {}),
        ("H" * 9 + "S" * 9 + "H" * 9, {8: "H", 16: "S", 25: "H"}),
        ("H" * 9 + "?" * 40 + "H" * 9, {8: "H"}),
        ("H" * 9 + " " * 12 + "H" * 9, {8: "H"}),
        ("H" * 9 + " " * 20 + "H" * 9, {8: "H", 36: "H"}),
    ],
)
def test_debouncer_reports_stable_expressions_at_8_fps(frames, expected_events):
    debouncer = Debouncer(hold_seconds=1, forget_seconds=2)
    events = {}
    for index, symbol in enumerate(frames):
        expression = None if symbol in "? " else symbol
        if reported := debouncer.add_frame(index / 8, expression, has_face=symbol != " "):
            events[index] = reported
    assert events == expected_events


def test_default_responses_cover_common_class_names():
    class_names = (
        "Happy happiness SMILE smiling sad Sadness angry anger fear fearful surprise surprised "
        "disgust disgusted contempt neutral normal relaxed"
    ).split()
    responses = read_responses(DEFAULT_RESPONSES_PATH, [*class_names, "non_smile"])
    assert list(responses) == class_names
    assert responses["SMILE"] == responses["Happy"] != responses["sad"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_responses_file_accepts_spelling_and_encoding_variants(encoding):
    text = (
        "no:\r\n  Say: yes\r\n  also: Not Smiling, 0\r\n  posture: sit relax\r\n  behaviour: é\r\n"
    )
    Path("custom.yaml").write_bytes(text.encode(encoding))
    classes = ["No", "not_smiling", "0"]
    expected = dict.fromkeys(classes, Response("yes", "SitRelax", "é"))
    assert read_responses(Path("custom.yaml"), classes) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "must map expressions"),
        (b"happy: Hello", "line 1: happy needs say"),
        (b"happy:\n  say:", "line 1: happy needs say"),
        (b"happy:\n  sey: Hi", "line 2: sey is not one of"),
        (b"happy:\n  say: Hi\n  say: Ho", "line 3: happy has say twice"),
        (b"happy:\n  say: [Hi, Ho]", "line 2: say must be a string"),
        (b"happy:\n  say: Look: a smile", "line 2: .* quote text"),
        (b"happy:\n  posture: Jump", "line 2: Jump is not one of Crouch"),
        (b"happy: {say: Hi}\nglad: {say: Ho, also: [HAPPY]}", "line 2: HAPPY has a response"),
        (b"happy: {say: Gr\xfcezi}", "Save it as UTF-8"),
        (b"sad: {say: Oh}", "no response to any of this run's classes: happy"),
    ],
)
def test_invalid_responses_file_error_names_problem(content, message):
    Path("custom.yaml").write_bytes(content)
    with pytest.raises(DataError, match=message):
        read_responses(Path("custom.yaml"), ["happy"])
