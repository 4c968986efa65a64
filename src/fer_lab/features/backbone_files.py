"""Locates and reads a backbone's files, in a local directory or on the Hugging Face hub."""

import json
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fer_lab.errors import DataError, MissingFileError, MissingWeightsError
from fer_lab.features.normalization import (
    Normalization,
    resolve_legacy_normalization,
    resolve_timm_normalization,
    resolve_transformers_normalization,
)
from fer_lab.io.files import hash_file, hash_value

MISSING_EXTRA_MESSAGE = 'model=pretrained needs the extra: pip install ".[pretrained]".'
NORMALIZATION_KEY = "normalisation"  # in an encoder signature

_CONFIG_FILE = "config.json"
_PREPROCESSOR_FILE = "preprocessor_config.json"
_WEIGHTS_FILE = "model.safetensors"
_REQUIRED_FILES = (_CONFIG_FILE, _WEIGHTS_FILE)
_ALL_FILES = (_CONFIG_FILE, _PREPROCESSOR_FILE, _WEIGHTS_FILE)

# A saved model's bundle holds either the hub revision or a copy of the files.
_BUNDLE_DIRECTORY = "backbone"
_REVISION_FILE = "revision.txt"

_TRANSFORMERS_MODEL_TYPES = ("dinov2", "vit")
_MAX_HUB_TIMEOUT_SECONDS = 86_400


@dataclass(frozen=True)
class BackboneFiles:
    """A directory with a backbone's config, weights and optional preprocessor config.

    Attributes:
        name: The value of `model.backbone`.
        directory: A local directory, or a snapshot in the hub's cache.
        revision: The snapshot's commit hash, or None for a local directory.
    """

    name: str
    directory: Path
    revision: str | None

    @classmethod
    def resolve(cls, name: str, model_directory: Path | None = None) -> "BackboneFiles":
        """Return the files of the backbone `name`, downloading them if necessary.

        Args:
            name: A local directory, or else a repository name on the hub.
            model_directory: A saved model, whose bundle pins the revision or holds the files.

        Raises:
            MissingWeightsError: The download failed.
            MissingFileError: The directory lacks the config or the weights.
        """
        revision = None
        if model_directory is None:
            directory = Path(name).expanduser().absolute()
        else:
            directory = model_directory / _BUNDLE_DIRECTORY
            if (directory / _REVISION_FILE).exists():
                revision = (directory / _REVISION_FILE).read_text().strip()
        if revision or not directory.is_dir():
            directory = _fetch_snapshot(name, revision)
            revision = directory.name
        for file_name in _REQUIRED_FILES:
            if not (directory / file_name).is_file():
                raise MissingFileError(f"model.backbone: {directory} has no {file_name}.")
        return cls(name, directory, revision)

    def bundle(self) -> dict[str, bytes]:
        """Return the files with which `resolve` finds this backbone from a saved model."""
        if self.revision:
            return {f"{_BUNDLE_DIRECTORY}/{_REVISION_FILE}": self.revision.encode()}
        paths = [self.directory / file_name for file_name in _ALL_FILES]
        return {
            f"{_BUNDLE_DIRECTORY}/{path.name}": path.read_bytes() for path in paths if path.exists()
        }

    def read_feature_width(self) -> int:
        """Return the number of output channels of the backbone.

        Raises:
            DataError: The config is invalid, or its architecture is not supported.
        """
        with suppress(ValueError, KeyError, AttributeError, TypeError):
            config = self._read_json(_CONFIG_FILE)
            # A config in Keras's own format names a module to import, so it is never accepted.
            if "module" not in config:
                if config.get("model_type") in _TRANSFORMERS_MODEL_TYPES:
                    return int(config["hidden_size"])
                if config["architecture"].startswith("resnet"):
                    return int(config["num_features"])
        raise DataError(
            f"model.backbone: {self.directory} is not a DINOv2 or ViT in the Transformers format, "
            "and no timm ResNet."
        )

    def read_normalization(self) -> Normalization:
        """Return the normalization in the config files.

        Raises:
            MissingFileError: A ViT has no preprocessor config.
            DataError: The normalization is invalid.
        """
        config = self._read_json(_CONFIG_FILE)
        model_type = config.get("model_type")
        is_timm = model_type not in _TRANSFORMERS_MODEL_TYPES
        has_preprocessor_config = not is_timm and self._fetch_preprocessor_config()
        if model_type == "vit" and not has_preprocessor_config:
            raise MissingFileError(
                f"model.backbone={self.name} has no {_PREPROCESSOR_FILE}, and ViTs differ in their "
                "normalization. Name a directory that also holds this file, with image_mean and "
                "image_std."
            )
        try:
            if is_timm:
                return resolve_timm_normalization(config)
            settings = self._read_json(_PREPROCESSOR_FILE) if has_preprocessor_config else {}
            return resolve_transformers_normalization(model_type, settings)
        except (ValueError, AttributeError, TypeError) as error:
            path = self.directory / (_CONFIG_FILE if is_timm else _PREPROCESSOR_FILE)
            raise DataError(
                f"model.backbone: {path} has no valid normalization: {error}"
            ) from error

    def compute_digest(self, file_names: tuple[str, ...] = _REQUIRED_FILES) -> str:
        return hash_value([hash_file(self.directory / file_name) for file_name in file_names])

    def restore_signature(self, saved_signature: dict[str, Any]) -> tuple[str, Normalization]:
        """Return a digest to compare with a saved model's, and that model's normalization.

        A legacy signature holds no normalization. Its digest covers preprocessor_config.json if
        that file was present in training, and so determines whether the file applies.
        """
        digest = self.compute_digest()
        if NORMALIZATION_KEY in saved_signature:
            return digest, Normalization(**saved_signature[NORMALIZATION_KEY])
        saved_digest = saved_signature["weights"]
        preprocessor_config: dict[str, Any] = {}
        if digest != saved_digest and self._fetch_preprocessor_config():
            digest = self.compute_digest(_ALL_FILES)
            if digest == saved_digest:
                preprocessor_config = self._read_json(_PREPROCESSOR_FILE)
        config = self._read_json(_CONFIG_FILE)
        return digest, resolve_legacy_normalization(config, preprocessor_config)

    def _read_json(self, file_name: str) -> Any:
        return json.loads((self.directory / file_name).read_bytes())

    def _fetch_preprocessor_config(self) -> bool:
        """Return whether the backbone has this optional file, downloading it if necessary."""
        if self.revision and not _is_preprocessor_config_cached(self.name, self.revision):
            _download_preprocessor_config(self.name, self.revision)
        return (self.directory / _PREPROCESSOR_FILE).is_file()


def _fetch_snapshot(name: str, revision: str | None) -> Path:
    """Return the snapshot's directory, which may lack the optional preprocessor config."""
    if not find_spec("huggingface_hub"):
        raise MissingWeightsError(MISSING_EXTRA_MESSAGE)
    import huggingface_hub as hub
    from huggingface_hub import constants

    # Mirrors disable this timeout by setting it to years, which overflows the HTTP client.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_HUB_TIMEOUT_SECONDS)
    try:
        cached_weights = hub.try_to_load_from_cache(name, _WEIGHTS_FILE, revision=revision)
        if isinstance(cached_weights, str):
            snapshot = Path(cached_weights).parent
            if (snapshot / _CONFIG_FILE).exists():
                return snapshot
        return Path(hub.snapshot_download(name, revision=revision, allow_patterns=list(_ALL_FILES)))
    except Exception as error:  # the hub's errors and its HTTP client's share no other base class
        raise MissingWeightsError(
            f"model.backbone={name} is not a directory, and the download from the model hub failed "
            f"({type(error).__name__}). Offline, name a directory with {', '.join(_ALL_FILES)}."
        ) from error


def _is_preprocessor_config_cached(name: str, revision: str) -> bool:
    """Return True if the hub's cache holds the file, or records that the repository lacks it."""
    import huggingface_hub as hub

    if hub.try_to_load_from_cache(name, _PREPROCESSOR_FILE, revision=revision) is not None:
        return True
    try:
        listing = hub.get_cached_repo_tree(name, revision=revision)
        return all(entry.path != _PREPROCESSOR_FILE for entry in listing)
    except Exception:  # no listing is cached, or this version of huggingface_hub caches none
        return False


def _download_preprocessor_config(name: str, revision: str) -> None:
    """Download the file into the hub's cache. A repository that lacks it is not an error."""
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        hub.hf_hub_download(name, _PREPROCESSOR_FILE, revision=revision)
    except Exception as error:
        is_unreachable = isinstance(error, errors.LocalEntryNotFoundError)
        if isinstance(error, errors.EntryNotFoundError) and not is_unreachable:
            return
        raise MissingWeightsError(
            f"model.backbone={name}: the hub's cache lacks its {_PREPROCESSOR_FILE}, which sets "
            f"the normalization, and the download failed ({type(error).__name__}). With network "
            f"access, run: hf download {name} {_PREPROCESSOR_FILE} --revision {revision}"
        ) from error
