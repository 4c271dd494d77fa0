import os
import pickle
import re
import struct
import subprocess
import zlib
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from superpoint_ros.errors import ImageError
from superpoint_ros.images import to_8bit
from superpoint_ros.messages.depth import decode_depth_message
from superpoint_ros.messages.images import LAYOUTS, decode_message

SYSTEM_PYTHON = "/usr/bin/python3"
WEIGHTS = {"r": 0.299, "g": 0.587, "b": 0.114, "a": 0}


def make_raw_message(pixels, encoding, padding=0, big_endian=False):
    rows = pixels.astype(pixels.dtype.newbyteorder(">" if big_endian else "<")).reshape(len(pixels), -1).view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=171)
    height, width = pixels.shape[:2]
    fields = {"width": width, "height": height, "step": rows.shape[1], "is_bigendian": int(big_endian)}
    return SimpleNamespace(encoding=encoding, data=rows.tobytes(), **fields)


def make_compressed_message(data, message_format="jpeg"):
    return SimpleNamespace(format=message_format, data=bytes(data))


def generate_pixels(rng, encoding, height=10, width=14):
    dtype, channel_count, _ = LAYOUTS[encoding.lower()]
    low, high = (0, 65535) if dtype[0] == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return rng.uniform(low, high, (height, width, channel_count)).astype(dtype)


def test_it_agrees_with_cv_bridge(tmp_path):
    environment = {"PATH": os.environ["PATH"]}
    probe = subprocess.run(["env", SYSTEM_PYTHON, "-c", "import cv_bridge, sensor_msgs.msg"], env=environment)
    if probe.returncode:
        pytest.skip("needs Debian's python3-cv-bridge and python3-sensor-msgs")
    names = ("mono", "rgb", "bgr", "rgba", "bgra", "bayer_rggb", "bayer_bggr", "bayer_gbrg", "bayer_grbg")
    targets = {f"{name}{bits}": f"mono{bits}" for name in names for bits in (8, 16)} | {"yuv422": "mono8"}
    targets |= dict.fromkeys(("8UC1", "16UC1", "32FC1"), "passthrough")
    rng = np.random.default_rng(0)
    messages = [
        make_raw_message(generate_pixels(rng, name), name, big_endian=big) for name in targets for big in (False, True)
    ]
    file = tmp_path / "cases.pickle"
    file.write_bytes(pickle.dumps([(vars(message), targets[message.encoding]) for message in messages]))
    subprocess.run(
        [SYSTEM_PYTHON, Path(__file__).parent / "support/cv_bridge_reference.py", file], env=environment, check=True
    )
    for message, expected in zip(messages, pickle.loads(file.read_bytes()), strict=True):
        tolerance = 0 if LAYOUTS[message.encoding.lower()][2] is None else 2  # OpenCV's versions round differently
        np.testing.assert_allclose(decode_message(message), expected, atol=tolerance, err_msg=message.encoding)


@pytest.mark.parametrize("encoding", LAYOUTS)
def test_padding_and_byte_order_change_nothing(encoding):
    rng = np.random.default_rng(1)
    for _ in range(5):
        pixels = generate_pixels(rng, encoding, int(rng.integers(3, 30)), 2 * int(rng.integers(8, 30)))
        expected = decode_message(make_raw_message(pixels, encoding))
        assert expected.shape == pixels.shape[:2]
        np.testing.assert_array_equal(
            decode_message(make_raw_message(pixels, encoding, int(rng.integers(8)), True)), expected
        )


@pytest.mark.parametrize("order", ["rgb", "bgr", "rgba", "bgra"])
def test_color_channels_have_their_own_weights(order):
    pixels = generate_pixels(np.random.default_rng(2), order + "8", 7, 9)
    np.testing.assert_allclose(
        decode_message(make_raw_message(pixels, order + "8")), pixels @ [WEIGHTS[c] for c in order], atol=1
    )


@pytest.mark.parametrize(("encoding", "luma"), [("uyvy", 1), ("yuv422", 1), ("yuyv", 0), ("yuv422_yuy2", 0)])
def test_packed_yuv_gives_its_luma(encoding, luma):
    pixels = generate_pixels(np.random.default_rng(3), encoding)
    np.testing.assert_array_equal(decode_message(make_raw_message(pixels, encoding)), pixels[..., luma])


@pytest.mark.parametrize("encoding", ["nv12", "nv21"])
@pytest.mark.parametrize("step", [320, 480])
def test_planar_yuv_gives_its_luma(frames, encoding, step):
    message = make_raw_message(frames[0], encoding)
    message.data, message.step = message.data + bytes(frames[0].size // 2), step
    np.testing.assert_array_equal(decode_message(message), frames[0])


def test_mono8_is_not_copied(frames):
    message = make_raw_message(frames[0], "mono8", padding=3)
    assert np.shares_memory(decode_message(message), np.frombuffer(message.data, np.uint8))


@pytest.mark.parametrize(
    "message_format", ["jpeg", "jpg", "png", "mono8; jpeg compressed ", "rgb8; jpeg compressed bgr8", ""]
)
def test_the_bytes_say_which_codec_it_is(frames, message_format):
    color = np.dstack(frames[:3])
    gray = cv2.cvtColor(color, cv2.COLOR_BGR2GRAY)
    np.testing.assert_array_equal(
        decode_message(make_compressed_message(cv2.imencode(".png", color)[1], message_format)), gray
    )
    assert (
        cv2.absdiff(
            decode_message(make_compressed_message(cv2.imencode(".jpg", color)[1], message_format)), gray
        ).mean()
        < 2
    )


def test_a_16_bit_png_keeps_its_depth(frames):
    counts = frames[0].astype(np.uint16) * 5
    decoded = decode_message(make_compressed_message(cv2.imencode(".png", counts)[1], "16UC1; png compressed "))
    np.testing.assert_array_equal(decoded, counts)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"encoding": "h264"}, "unknown encoding 'h264'"),
        ({"height": 241}, "truncated"),
        ({"data": b""}, "truncated"),
        ({"step": 300}, "step is 300"),
        ({"width": 0}, "empty"),
        ({"width": 2**31}, "past the limit"),
    ],
)
def test_a_bad_raw_image_is_named(frames, change, cause):
    with pytest.raises(ImageError, match=cause):
        decode_message(SimpleNamespace(**vars(make_raw_message(frames[0], "mono8")) | change))


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_compressed_data_cut_anywhere_is_refused(frames, suffix):
    data = cv2.imencode(suffix, frames[0])[1].tobytes()
    for length in (0, 3, 20, 200, *np.random.default_rng(4).integers(len(data) - 30, size=20)):
        with pytest.raises(ImageError, match="truncated"):
            decode_message(make_compressed_message(data[:length]))


def test_a_huge_compressed_image_is_refused_from_its_header(frames):
    data = bytearray(cv2.imencode(".png", frames[0])[1])
    data[16:24] = struct.pack(">II", 16000, 16000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(ImageError, match="16000×16000 is past the limit"):
        decode_message(make_compressed_message(data, "png"))


@pytest.mark.parametrize(
    ("encoding", "offset"), [("8SC1", -128), ("16SC1", -9000), ("32SC1", 2**30), ("32SC3", -(2**30)), ("64FC1", 1e12)]
)
def test_signed_and_wide_encodings_keep_their_contrast(frames, encoding, offset):
    dtype, channel_count, _ = LAYOUTS[encoding.lower()]
    pixels = np.dstack([frames[0].astype(float) + offset] * channel_count).astype(dtype)
    actual = to_8bit(decode_message(make_raw_message(pixels, encoding)))
    np.testing.assert_allclose(actual, to_8bit(frames[0].astype(np.float32)), atol=1)


@pytest.mark.parametrize(
    ("message_format", "is_mosaic"),
    [
        ("bayer_rggb8; png compressed ", True),
        ("bayer_rggb8; png compressed bayer_rggb8", True),
        ("bayer_rggb8; png compressed mono8", False),
    ],
)
def test_compressed_bayer_is_demosaiced_unless_the_transport_converted_it(frames, message_format, is_mosaic):
    expected = decode_message(make_raw_message(frames[0], "bayer_rggb8" if is_mosaic else "mono8"))
    actual = decode_message(make_compressed_message(cv2.imencode(".png", frames[0])[1], message_format))
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("encoding", ["rgb8", "bgr8", "rgba8", "rgb16", "32FC1", "64FC1"])
def test_the_tiff_transport_stores_the_channels_unconverted(encoding):
    pixels = generate_pixels(np.random.default_rng(5), encoding)
    pixels[..., 3:] = 255
    message = make_compressed_message(cv2.imencode(".tiff", pixels)[1], f"{encoding}; tiff compressed ")
    np.testing.assert_array_equal(decode_message(message), decode_message(make_raw_message(pixels, encoding)))


def encode_rvl(counts):
    integers, previous = [], 0
    for zeros, pixels in re.findall("(\0*)([^\0]*)", "".join(map(chr, counts.ravel().tolist()))):
        integers += [len(zeros), len(pixels)]
        for value in map(ord, pixels):
            integers.append(2 * (value - previous) if value >= previous else 2 * (previous - value) - 1)
            previous = value
    nibbles = ""
    for integer in integers:
        *digits, last_digit = map(int, f"{integer:o}"[::-1])
        nibbles += "".join(f"{digit + 8:x}" for digit in digits) + str(last_digit)
    words = np.frombuffer(bytes.fromhex(nibbles + "0" * (-len(nibbles) % 8)), ">u4").astype("<u4")
    return struct.pack("<II", *counts.shape[::-1]) + words.tobytes()


def test_every_depth_encoding_gives_meters_with_nan_in_the_holes():
    rng = np.random.default_rng(6)
    counts = (rng.integers(500, 9000, (20, 30)) * (rng.random((20, 30)) > 0.3)).astype(np.uint16)
    expected = np.where(counts, counts / 1000, np.nan)
    inverse_depth = np.nan_to_num(30000 / expected - 3000).round().astype(np.uint16)
    header = struct.pack("<iff", 0, 30000, -3000)
    png, inverse_png = (cv2.imencode(".png", array)[1].tobytes() for array in (counts, inverse_depth))
    for message in [
        make_raw_message(counts, "16UC1", big_endian=True),
        make_raw_message(np.nan_to_num(expected, nan=np.inf).astype(np.float32), "32FC1"),
        make_compressed_message(png, "16UC1; png compressed "),
        make_compressed_message(header + png, "16UC1; compressedDepth"),
        make_compressed_message(header + inverse_png, "32FC1; compressedDepth png"),
        make_compressed_message(header + encode_rvl(counts), "16UC1; compressedDepth rvl"),
        make_compressed_message(header + encode_rvl(inverse_depth), "32FC1; compressedDepth rvl"),
    ]:
        np.testing.assert_allclose(decode_depth_message(message), expected, rtol=2e-4)
        message.data = message.data[: len(message.data) // 2]
        with pytest.raises(ImageError, match="truncated"):
            decode_depth_message(message)
    np.testing.assert_allclose(decode_depth_message(make_raw_message(counts, "mono16"), 5000), expected / 5, rtol=1e-6)
    with pytest.raises(ImageError, match="expected depth"):
        decode_depth_message(make_raw_message(counts.astype(np.uint8), "mono8"))


@pytest.mark.parametrize(("dtype", "temperature"), [("u2", 38000), ("u2", 20000), ("f4", 38000), ("f8", 1e12)])
@pytest.mark.parametrize("side", [30, 90])
def test_a_hot_or_cold_object_leaves_the_scene_its_contrast(frames, dtype, side, temperature):
    scene = frames[0].astype(dtype) + 29300
    image = scene.copy()
    image[:side, :side] = temperature + np.random.default_rng(7).integers(200, size=(side, side))
    expected, actual = to_8bit(scene)[side:], to_8bit(image)[side:]
    assert actual.std() > (0.7 if side == 30 else 0.45) * expected.std()  # a large object has texture of its own
    assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.99
