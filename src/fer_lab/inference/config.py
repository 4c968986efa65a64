"""The settings of `fer_lab.predict`, and the checks of its outputs that precede model loading."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

from annotated_types import Interval

from fer_lab.data.images import IMAGE_SUFFIXES
from fer_lab.data.readers.listing import normalize_path
from fer_lab.errors import ConfigError, MissingFileError, OutputConflictError
from fer_lab.faces.crop import OnMiss
from fer_lab.inference.annotation import ANNOTATED_IMAGE_SUFFIXES
from fer_lab.inference.inputs import FileOrCamera, is_clip, list_media_files
from fer_lab.inference.prediction import FaceSelection
from fer_lab.inference.video.settings import VideoSettings
from fer_lab.inference.video.writer import ANNOTATED_VIDEO_SUFFIXES
from fer_lab.io.ownership import OutputDirectory
from fer_lab.types import PositiveFloat

NamedSources = dict[str, FileOrCamera]
"""Files and cameras, by the value of their `path` column in the table."""

_COMMAND = "predict"


def require_replaceable_output(file: Path, key: str = "out") -> None:
    """Raise unless `file`, which the setting `key` names, is absent or unedited earlier output."""
    OutputDirectory(file.parent, _COMMAND, key).require_replaceable([file])


def replace_output(file: Path, key: str = "out") -> AbstractContextManager[Path]:
    """Yield a path to write, which then replaces `file` if that is unedited earlier output."""
    return OutputDirectory(file.parent, _COMMAND, key).replace_file(file)


@dataclass(frozen=True)
class PredictSettings(VideoSettings):
    """`configs/predict.yaml` describes each field."""

    run: Path
    input: Path | None
    out: Path
    faces: FaceSelection = "all"
    min_confidence: Annotated[float, Interval(ge=0, le=1)] = 0
    on_miss: OnMiss | None = None
    key_frame: bool = False
    duration: PositiveFloat | None = None
    annotated: Path | None = None
    plot: Path | None = None
    clips: Path | None = None
    held_out: bool = False
    cache: Path | None = None
    training_data: Path | None = None
    bouts: Path | None = None
    time_budget: Path | None = None

    @property
    def is_input_directory(self) -> bool:
        return self.input is not None and self.input.is_dir()

    @cached_property
    def annotated_directory(self) -> OutputDirectory:
        """The directory that receives annotated files. `annotated` must be set."""
        assert self.annotated is not None
        directory = self.annotated if self.is_input_directory else self.annotated.parent
        return OutputDirectory(directory, _COMMAND, "annotated")

    @property
    def _outputs(self) -> dict[str, Path]:
        """The output paths that are set, by key."""
        paths = {
            "out": self.out,
            "clips": self.clips,
            "bouts": self.bouts,
            "time_budget": self.time_budget,
            "plot": self.plot,
            "annotated": self.annotated,
        }
        return {key: path for key, path in paths.items() if path}

    def list_sources(self) -> NamedSources:
        """List what `input` names. A number is a camera's index, unless a file has that name."""
        if self.input is None:
            raise ConfigError(
                "Neither input nor data is set. input takes an image, a video, a directory or a "
                "camera's index, and data takes a labelled dataset."
            )
        if self.input.is_file():
            return {normalize_path(self.input.name): self.input}
        if self.input.exists():
            files = list_media_files(self.input)
            return {normalize_path(file.relative_to(self.input).as_posix()): file for file in files}
        if str(self.input).isdecimal():
            return {f"camera {self.input}": int(str(self.input))}
        raise MissingFileError(f"input: there is no file or directory {self.input}.")

    def get_annotated_path(self, name: str, source: FileOrCamera) -> Path | None:
        """Return the path of the annotated copy of `source`, or None if `annotated` is unset."""
        if not (self.annotated and self.is_input_directory):
            return self.annotated
        suffix = ".mp4" if is_clip(source) and not self.key_frame else ".jpg"
        return self.annotated / (name + suffix)

    def check_outputs(self, sources: NamedSources) -> None:
        """Raise unless every output suits `sources` and can be written without losing a file."""
        clips = [source for source in sources.values() if is_clip(source)]
        self._check_suffixes(has_clips=bool(clips))
        self._check_clip_settings(clips)
        self._check_path_collisions()
        for key, path in self._outputs.items():
            if key == "annotated":
                self.annotated_directory.require_replaceable(self._list_annotated_paths(sources))
            else:
                require_replaceable_output(path, key)

    def protect_training_data(
        self, sources: NamedSources, root: Path | None, classes: Sequence[str]
    ) -> None:
        """Refuse to write images where a run would train on them.

        That is under the training `root`, or in a directory that is named for one of `classes`
        and holds images that `predict` did not write.
        """
        class_names = {name.casefold() for name in classes}
        keys = {path.parent: "annotated" for path in self._list_annotated_paths(sources)}
        if self.plot:
            keys[self.plot.parent] = "plot"
        for directory, key in keys.items():
            resolved = directory.resolve()
            is_under_root = root is not None and resolved.is_relative_to(root.resolve())
            has_class_name = resolved.name.casefold() in class_names
            if is_under_root or (has_class_name and self._has_foreign_images(directory, key)):
                raise OutputConflictError(
                    f"{key} would be written into the training data, at {directory}."
                )

    def _list_annotated_paths(self, sources: NamedSources) -> list[Path]:
        paths = (self.get_annotated_path(name, source) for name, source in sources.items())
        return [path for path in paths if path]

    def _has_foreign_images(self, directory: Path, key: str) -> bool:
        if key == "annotated":
            outputs = self.annotated_directory
        else:
            outputs = OutputDirectory(directory, _COMMAND)
        images = (file for file in directory.glob("*") if file.suffix.lower() in IMAGE_SUFFIXES)
        return not all(outputs.owns(image) for image in images)

    def _check_suffixes(self, has_clips: bool) -> None:
        writes_video = has_clips and not self.key_frame
        allowed_suffixes = {
            "out": (".csv",),
            "clips": (".csv",),
            "bouts": (".csv",),
            "time_budget": (".csv",),
            "plot": (".png", ".pdf", ".svg"),
            "annotated": ANNOTATED_VIDEO_SUFFIXES if writes_video else ANNOTATED_IMAGE_SUFFIXES,
        }
        for key, path in self._outputs.items():
            if key == "annotated" and self.is_input_directory:
                continue
            suffixes = allowed_suffixes[key]
            if path.suffix.lower() not in suffixes or path.is_dir():
                raise ConfigError(
                    f"{key}={path}: it must be a file that ends in {' or '.join(suffixes)}."
                )

    def _check_clip_settings(self, clips: list[FileOrCamera]) -> None:
        for key, path in self._outputs.items():
            if self.key_frame and key in ("plot", "bouts", "time_budget"):
                raise ConfigError(
                    f"{key}={path} needs every frame of a clip, so key_frame must be false."
                )
            if not clips and key in ("clips", "bouts", "time_budget"):
                raise ConfigError(f"{key}={path} describes clips, and the input has no clip.")
        if self.plot and len(clips) != 1:
            raise ConfigError(
                f"plot={self.plot} needs exactly one clip, and the input has {len(clips)}."
            )
        has_camera = any(isinstance(clip, int) for clip in clips)
        if self.key_frame and has_camera and not self.duration:
            raise ConfigError("key_frame=true needs a duration, in seconds, for a camera.")

    def _check_path_collisions(self) -> None:
        """No two outputs may share a path, and no image may be written among the inputs."""
        keys_by_path: dict[Path, str] = {}
        for key, path in self._outputs.items():
            first_key = keys_by_path.setdefault(path.resolve(), key)
            if first_key != key:
                raise ConfigError(f"{first_key} and {key} both name {path}. They must differ.")
        if self.input is None:
            return
        input_path = self.input.resolve()
        for path, key in keys_by_path.items():
            overlaps_input = path.is_relative_to(input_path) or input_path.is_relative_to(path)
            if overlaps_input and key in ("annotated", "plot"):
                raise OutputConflictError(
                    f"{key}={self._outputs[key]} would be written among the input files, at "
                    f"{self.input}."
                )
