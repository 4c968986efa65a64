"""Weight files that are downloaded once and verified against a digest."""

import bz2
import hashlib
import tempfile
from dataclasses import dataclass
from pathlib import Path

from fer_lab.errors import (
    DataError,
    MissingFileError,
    MissingWeightsError,
    UnwritableDirectoryError,
)
from fer_lab.io.files import hash_file, write_atomically

_MAX_DECOMPRESSED_BYTES = 10**9
_MAX_CAUSE_LENGTH = 120


def require_weights_file(key: str, path: Path | None) -> None:
    """Raise MissingFileError if the setting `key` has a `path` that is not a file."""
    if path and not path.is_file():
        raise MissingFileError(f"{key}: there is no file {path}.")


@dataclass(frozen=True)
class Download:
    """A downloadable weight file.

    Attributes:
        name: The file's name in the weights directory.
        url: Its source. A .bz2 archive is decompressed.
        sha256: The digest of the stored file, after any decompression.
    """

    name: str
    url: str
    sha256: str

    def fetch(self, directory: Path) -> Path:
        """Return the verified file in `directory`, after downloading it if it is absent.

        Any number of processes may fetch one file at once.

        Raises:
            DataError: The existing file has another digest. It is left unchanged.
            MissingWeightsError: The download failed, has another digest, or cannot be saved.
        """
        path = directory / self.name
        if not path.exists():
            self._download(path)
        elif hash_file(path) != self.sha256:
            raise DataError(
                f"{path} is not the expected file (SHA-256 {self.sha256}). "
                "Remove it, and it is downloaded again."
            )
        return path

    def _download(self, path: Path) -> None:
        """Create `path` from the user's archive beside it, or else from a temporary download."""
        with tempfile.TemporaryDirectory() as temporary_directory:
            source = path.with_name(f"{self.name}.bz2")
            if not source.exists():
                source = self._retrieve(Path(temporary_directory), path)
            content = _read_decompressed(source)
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise self._make_error(f"{source.name} is not the expected file", path)
        try:
            write_atomically(path, content)
        except UnwritableDirectoryError as error:
            raise MissingWeightsError(f"{self.name} cannot be saved: {error}") from error

    def _retrieve(self, directory: Path, path: Path) -> Path:
        import pooch
        import requests

        pooch.get_logger().setLevel("ERROR")
        try:
            return Path(pooch.retrieve(self.url, None, self.url.rpartition("/")[2], directory))
        except requests.RequestException as error:
            raise self._make_error(repr(error)[:_MAX_CAUSE_LENGTH], path) from error

    def _make_error(self, cause: str, path: Path) -> MissingWeightsError:
        return MissingWeightsError(
            f"Could not fetch {self.url}: {cause}. Download it manually, "
            f"decompress it if necessary, and save it as {path}."
        )


def _read_decompressed(path: Path) -> bytes:
    if path.suffix != ".bz2":
        return path.read_bytes()
    try:
        with bz2.open(path) as file:
            return file.read(_MAX_DECOMPRESSED_BYTES)
    except (OSError, EOFError):
        return b""  # a damaged archive fails the digest check
