"""Image in, features out: the one path behind the node, the command line and the Python API."""

import copy
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from superpoint_ros import core, images
from superpoint_ros.core import Features
from superpoint_ros.images import GrayImage, Image, Size
from superpoint_ros.models.decoder_params import make_decoder_params
from superpoint_ros.models.model import Model, Tensor
from superpoint_ros.settings.extractor import ExtractorSettings
from superpoint_ros.steerers import load_or_fit_steerers

MAX_CACHED_DECODERS = 2  # one for each of two cameras that differ in size
WARM_UP_SIZE = (64, 64)
MODEL_SETTINGS = ("model", "provider", "threads", "input_max")  # a change to one of these reloads the network


class Extractor:
    """Detects and describes keypoints: `Extractor(max_keypoints=500)(image)` returns Features.

    One Extractor processes one image at a time; concurrent calls wait.

    Args:
        model: A model's name or an ONNX file. None selects the default.
        settings: Any of the extractor's settings in docs/parameters.md. `mask` may also be an array.

    Attributes:
        stage_seconds: The duration of each stage of the latest call: "prepare", "network" and "core".
    """

    stage_seconds: dict[str, float]
    _lock: threading.Lock

    def __init__(self, model: str | os.PathLike[str] | None = None, **settings: object) -> None:
        self.settings = ExtractorSettings()
        self._mask: GrayImage | None = None
        self._apply_settings({"model": model, **settings})

    @classmethod
    def from_settings(cls, settings: ExtractorSettings) -> "Extractor":
        """Return an Extractor for a typed settings object."""
        return cls(**asdict(settings))

    def with_settings(self, **changes: object) -> "Extractor":
        """Return a new Extractor with `changes`. The two share the network if possible, and can run concurrently."""
        other = copy.copy(self)
        other._apply_settings(changes)
        return other

    @property
    def descriptor_space(self) -> str:
        """Descriptors are comparable only if this is equal."""
        return self.model.metadata.descriptor_space

    def __call__(self, image: Image, mask: Image | None = None) -> Features:
        """Extract the features of one image.

        Args:
            image: [H, W] gray, [H, W, 3] BGR or [H, W, 4] BGRA, of any real dtype.
            mask: Replaces the `mask` setting for this call. No keypoint lies where it is zero.

        Returns:
            Features in the pixel coordinates of `image`.
        """
        with self._lock:
            self._start_timing()
            gray, image_size = self._preprocess_image(image)
            size = gray.shape[1], gray.shape[0]
            mask = self._resolve_mask(mask, image_size, size)
            self._record_stage("prepare")
            if images.is_flat(gray):
                return self._map_to_image(self._make_empty_features(), size, image_size)
            tensors = self.model(gray)
            self._record_stage("network")
            features = self._get_decoder(size, tensors).decode(*tensors, mask)
            features = self._map_to_image(features, size, image_size)
            self._record_stage("core")
            return features

    def _apply_settings(self, changes: dict[str, object]) -> None:
        mask = changes.get("mask")
        self.settings = self.settings.with_changes({**changes, "mask": ""} if isinstance(mask, np.ndarray) else changes)
        if isinstance(mask, np.ndarray):
            self._mask = images.load_mask(mask)
        elif "mask" in changes:
            self._mask = images.load_mask(self.settings.mask) if self.settings.mask else None
        if changes.keys() & MODEL_SETTINGS:
            self._load_model()
        self.stage_seconds = {}
        self._lock = threading.Lock()
        self._decoders: dict[Size, core.Decoder] = {}
        self._fitted_mask: tuple[Size, GrayImage] | None = None
        self._warm_up()
        if changes.keys() & MODEL_SETTINGS:
            self._load_steerers()

    def _load_model(self) -> None:
        settings = self.settings
        self.model = Model(settings.model, settings.provider, settings.threads, settings.input_max, settings.max_size)
        self._services = core.SERIAL
        if settings.threads > 1:
            self._services = core.services_from(ThreadPoolExecutor(settings.threads - 1), settings.threads)

    def _load_steerers(self) -> None:
        """The fit uses the default decoding settings, because its result is cached for the whole descriptor space."""
        self._steerers: NDArray[np.float32] | None = None
        defaults = {name: None for name in ExtractorSettings.get_names() if name not in MODEL_SETTINGS}
        get_default_extractor = cache(lambda: self.with_settings(**defaults))
        self._steerers = load_or_fit_steerers(self.descriptor_space, lambda image: get_default_extractor()(image))

    def _warm_up(self) -> None:
        """Compile the kernels now, so that the first image does not wait for them."""
        size = self.model.fixed_size or WARM_UP_SIZE
        self._get_decoder(size, self.model(np.zeros(size[::-1], np.uint8)))

    def _start_timing(self) -> None:
        self.stage_seconds, self._stage_start = {}, time.perf_counter()

    def _record_stage(self, name: str) -> None:
        now = time.perf_counter()
        self.stage_seconds[name], self._stage_start = now - self._stage_start, now

    def _preprocess_image(self, image: Image) -> tuple[GrayImage, Size]:
        """Return the network's 8-bit input, and the size of `image`."""
        gray = images.to_gray(image)
        image_size = gray.shape[1], gray.shape[0]
        size = self._get_processing_size(image_size)
        images.check_processing_size(*size)
        gray = images.to_8bit(gray, self.model.metadata.contrast_gain)
        if size != image_size:
            gray = np.asarray(cv2.resize(gray, size, interpolation=cv2.INTER_AREA), np.uint8)
        return gray, image_size

    def _get_processing_size(self, image_size: Size) -> Size:
        width, height = image_size
        max_width, max_height = self.model.fixed_size or image_size
        scale = min(1, (self.settings.max_size or np.inf) / max(image_size), max_width / width, max_height / height)
        return max(round(width * scale), 1), max(round(height * scale), 1)

    def _resolve_mask(self, mask: Image | None, image_size: Size, size: Size) -> GrayImage | None:
        if mask is not None:
            return images.fit_mask(images.load_mask(np.asarray(mask)), image_size, size)
        if self._mask is None:
            return None
        if self._fitted_mask is None or self._fitted_mask[0] != image_size:
            self._fitted_mask = image_size, images.fit_mask(self._mask, image_size, size)
        return self._fitted_mask[1]

    def _make_empty_features(self) -> Features:
        descriptors = np.empty((0, self.model.descriptor_size), self.settings.descriptor_type)
        return Features(np.empty((0, 2), np.float32), np.empty(0, np.float32), descriptors)

    def _get_decoder(self, size: Size, tensors: tuple[Tensor, Tensor]) -> core.Decoder:
        if size not in self._decoders:
            if len(self._decoders) == MAX_CACHED_DECODERS:
                del self._decoders[next(iter(self._decoders))]
            params = make_decoder_params(self.model, size, self.settings)
            self._decoders[size] = core.Decoder(tensors, params, self.settings.descriptor_type, self._services)
        return self._decoders[size]

    def _map_to_image(self, features: Features, size: Size, image_size: Size) -> Features:
        """Convert from the network's pixels to the image's, and attach what a matcher needs to know."""
        if size != image_size:
            features.keypoints[:] = (features.keypoints + 0.5) * np.divide(image_size, size) - 0.5
        pixel_scale = max(image_size) / max(size)
        return Features(
            features.keypoints,
            features.scores,
            features.descriptors,
            descriptor_space=self.descriptor_space,
            image_size=image_size,
            pixel_scale=pixel_scale,
            steerers=self._steerers,
        )
