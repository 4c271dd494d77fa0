"""Published weights, fetched from their publishers at a pinned revision and verified."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from superpoint_ros.errors import ModelError, require_extra

DEFAULT_BASE_URL = "https://raw.githubusercontent.com"
TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class PublishedWeights:
    """A checkpoint that can be downloaded, and its license."""

    path: str  # under the base URL: repository, commit and file
    licence: str
    sha256: str = ""
    git_blob: str = ""
    commercial_use: bool = True

    def has_expected_hash(self, data: bytes) -> bool:
        """Return whether `data` has the SHA-256 or, where none is known, the Git blob hash."""
        if self.sha256:
            return hashlib.sha256(data).hexdigest() == self.sha256
        return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest() == self.git_blob


PUBLISHED = {
    "rpautrat": PublishedWeights(
        "rpautrat/SuperPoint/1411bbd68c50163555d39c1b26e9e046ebd48f27/weights/superpoint_v6_from_tf.pth",
        "MIT",
        git_blob="f645e8db1b10a7be84d4e50d67a3c64dd240a49a",
    ),
    "magicleap": PublishedWeights(
        "magicleap/SuperPointPretrainedNetwork/1fda796addba9b6f8e79d586a3699700a86b1cea/superpoint_v1.pth",
        "non-commercial research only, no redistribution",
        sha256="52b6708629640ca883673b5d5c097c4ddad37d8048b33f09c8ca0d69db12c40e",
        commercial_use=False,
    ),
}


def fetch_weights(weights: PublishedWeights, directory: Path, base_url: str = DEFAULT_BASE_URL) -> Path:
    """Download `weights` from under `base_url` into `directory`, verify them, and return the file's path."""
    with require_extra("train"):
        import pooch

    url, path = f"{base_url.rstrip('/')}/{weights.path}", directory / Path(weights.path).name
    try:
        # pooch.retrieve cannot verify a Git blob's hash, which is all that is published for some weights.
        pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)(url, str(path), None)
    except OSError as error:  # the base class of requests' errors
        raise ModelError(f"cannot download {url}: {error}") from error
    if not weights.has_expected_hash(path.read_bytes()):
        raise ModelError(f"{url} does not have the expected hash, so it was discarded")
    return path
