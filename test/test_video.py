"""Video files, and video topics in bags."""

from contextlib import closing
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from rosbags.rosbag2 import Writer

from superpoint_ros.errors import SuperPointError
from superpoint_ros.io.sources import open_source
from superpoint_ros.io.sources.loading import LoadStatistics, load_frames
from superpoint_ros.messages import cdr
from superpoint_ros.messages.images import COMPRESSED_IMAGE
from superpoint_ros.messages.video import COMPRESSED_VIDEO, FFMPEG_PACKET, get_video_typestore

FRAME_COUNT, PERIOD = 30, 50_000_000
ENCODER_OPTIONS = {"libx265": {"x265-params": "log-level=none:keyint=10:min-keyint=10"}, "libx264": {"g": "10"}}
CONTAINERS = [("avi", "mjpeg"), ("avi", "mpeg4"), ("mkv", "mpeg4"), ("mkv", "libx264"), ("mp4", "libx264")]


@pytest.fixture(scope="module")
def images(frames):
    return [np.ascontiguousarray(frames[0][:96, 4 * index : 4 * index + 128]) for index in range(FRAME_COUNT)]


def configure_encoder(context, images, pixel_format):
    context.height, context.width = images[0].shape
    context.pix_fmt, context.time_base = pixel_format, Fraction(1, 20)
    context.options = ENCODER_OPTIONS.get(context.name, {})


def make_video_frames(images, times=None):
    for image, time in zip(images, times or range(len(images)), strict=True):
        frame = av.VideoFrame.from_ndarray(image, "gray" if image.dtype == np.uint8 else "gray16le")
        frame.pts, frame.time_base = time, Fraction(1, 20)
        yield frame
    yield None


def write_video(path, images, codec, pixel_format=None, times=None):
    with av.open(str(path), "w", options={"movflags": "faststart"} if path.suffix == ".mp4" else {}) as container:
        stream = container.add_stream(codec, rate=20)
        configure_encoder(stream.codec_context, images, pixel_format or ("yuvj420p" if codec == "mjpeg" else "yuv420p"))
        for frame in make_video_frames(images, times):
            container.mux(stream.encode(frame))
    return path


def load_all(path):
    statistics = LoadStatistics()
    with closing(open_source(path)) as source:
        return list(load_frames(source.iter_frames(), statistics)), statistics.incomplete_reason


def find_nearest_index(images, image):
    return int(np.argmin([cv2.norm(image, candidate) for candidate in images]))


@pytest.mark.parametrize(("suffix", "codec"), [*CONTAINERS, ("ts", "libx264"), ("h264", "libx264"), ("avi", "libx264")])
def test_an_intact_video_is_complete_and_stamped_from_zero(tmp_path, images, suffix, codec):
    frames, reason = load_all(write_video(tmp_path / f"12:00.{suffix}", images, codec))
    assert reason == ""
    assert [find_nearest_index(images, loaded.image) for loaded in frames] == list(range(FRAME_COUNT))
    assert [loaded.frame.time for loaded in frames] == [index * PERIOD for index in range(FRAME_COUNT)]


@pytest.mark.parametrize(("suffix", "codec"), CONTAINERS)
def test_a_variable_frame_rate_is_not_damage(tmp_path, images, suffix, codec):
    times = [0, 1, 2, 9, 10, 30]
    frames, reason = load_all(write_video(tmp_path / f"in.{suffix}", images[:6], codec, times=times))
    assert (reason, [loaded.frame.time for loaded in frames]) == ("", [time * PERIOD for time in times])


@pytest.mark.parametrize(("suffix", "codec"), CONTAINERS)
def test_a_video_that_lost_frames_is_partial(tmp_path, images, suffix, codec):
    data = (path := write_video(tmp_path / f"in.{suffix}", images, codec)).read_bytes()
    with av.open(str(path)) as container:
        offsets = [packet.pos for packet in container.demux() if packet.size]
    cuts = offsets[-1], offsets[-1] + 9, offsets[-3], offsets[20] + 9
    holes = [data[:start] + bytes(end - start) + data[end:] for start, end in (offsets[12:17:4], offsets[4:7:2])]
    for damaged_data in [*(data[:cut] for cut in cuts), *holes]:
        path.write_bytes(damaged_data)
        frames, reason = load_all(path)
        assert 0 < len(frames) < FRAME_COUNT
        assert "damaged" in reason


def test_16_bit_video_keeps_its_counts(tmp_path, images):
    counts = [image.astype(np.uint16) + 7500 for image in images[:3]]
    frames, _ = load_all(write_video(tmp_path / "thermal.mkv", counts, "ffv1", "gray16le"))
    np.testing.assert_array_equal([loaded.image for loaded in frames], counts)


def test_a_phone_video_is_rotated_as_its_display_matrix_says(tmp_path, images):
    data = (path := write_video(tmp_path / "in.mp4", images[:2], "libx264")).read_bytes()
    identity, clockwise = ([a, b, 0, -b, a, 0, 0, 0, 1 << 30] for a, b in ((1 << 16, 0), (0, 1 << 16)))
    start = data.index(np.array(identity, ">i4").tobytes(), data.index(b"tkhd"))
    upright = load_all(path)[0][0].image
    path.write_bytes(data[:start] + np.array(clockwise, ">i4").tobytes() + data[start + 36 :])
    np.testing.assert_array_equal(load_all(path)[0][0].image, np.rot90(upright, -1))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("photo", b"\0\0\0\x18ftypheic" + bytes(99), "HEIC"), ("notes.txt", b"text\n" * 999, "not a bag, an image")],
)
def test_a_file_that_is_no_video_is_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SuperPointError, match=cause):
        open_source(tmp_path / name)


def encode_packets(images, encoder, **options):
    context = av.CodecContext.create(encoder, "w")
    configure_encoder(context, images, "yuv420p")
    context.options = context.options | options
    return [(packet.pts, bytes(packet)) for frame in make_video_frames(images) for packet in context.encode(frame)]


def write_video_bag(path, packets, message_type, message_format):
    typestore = cdr.get_cdr_typestore() if message_type == COMPRESSED_IMAGE else get_video_typestore()
    with Writer(path, version=8) as writer:
        connection = writer.add_connection("/camera/video", message_type, typestore=typestore)
        for index, (time, data) in enumerate(packets):
            header = cdr.make_header(time * PERIOD, "optical")
            fields = {
                COMPRESSED_IMAGE: {"header": header, "format": message_format},
                COMPRESSED_VIDEO: {"timestamp": header.stamp, "frame_id": "optical", "format": message_format},
                FFMPEG_PACKET: {"header": header, "width": 128, "height": 96, "encoding": message_format}
                | {"pts": time, "flags": 0, "is_bigendian": False},
            }[message_type]
            message = typestore.types[message_type](data=np.frombuffer(data, np.uint8), **fields)
            writer.write(connection, index, typestore.serialize_cdr(message, message_type))
    return path


@pytest.mark.parametrize(
    ("message_type", "encoder", "message_format"),
    [
        (COMPRESSED_IMAGE, "libx264", "h264"),
        (FFMPEG_PACKET, "libx264", "libx264"),
        (FFMPEG_PACKET, "libx265", "hevc;yuv420p;bgr8;mono8"),
        (COMPRESSED_VIDEO, "libx265", "h265"),
    ],
)
def test_each_frame_of_a_video_topic_gets_its_own_stamp(tmp_path, images, message_type, encoder, message_format):
    packets = encode_packets(images, encoder)
    assert packets != sorted(packets)  # there are B-frames
    frames, reason = load_all(write_video_bag(tmp_path / "in", packets, message_type, message_format))
    assert (reason, frames[0].frame.header.frame_id) == ("", "optical")
    actual = [(cdr.get_stamp(f.frame.header), find_nearest_index(images, f.image)) for f in frames]
    assert actual == [(index * PERIOD, index) for index in range(FRAME_COUNT)]


@pytest.mark.parametrize("b_frame_count", ["0", "2"])
def test_packets_before_the_first_keyframe_are_counted_as_bad(tmp_path, images, b_frame_count):
    packets = encode_packets(images, "libx264", bf=b_frame_count)[4:]
    keyframe_time, keyframe = packets[6]
    slice_start = keyframe.index(b"\0\0\1\x65")  # the parameter sets get a message of their own
    packets[6:7] = (keyframe_time, keyframe[:slice_start]), (keyframe_time, keyframe[slice_start:])
    frames, reason = load_all(write_video_bag(tmp_path / "in", packets, COMPRESSED_IMAGE, "h264"))
    assert "6 bad frames" in reason
    actual = [(cdr.get_stamp(f.frame.header), find_nearest_index(images, f.image)) for f in frames]
    assert actual == [(index * PERIOD, index) for index in range(10, FRAME_COUNT)]


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_an_edit_list_and_longer_audio_are_not_damage(tmp_path, images, suffix):
    trimmed_count = 3 * (suffix == "mp4")  # negative timestamps become an edit list
    with av.open(str(path := tmp_path / f"in.{suffix}"), "w") as container:
        video, audio = container.add_stream("libx264", rate=20), container.add_stream("aac", rate=8000)
        configure_encoder(video.codec_context, images, "yuv420p")
        for frame in make_video_frames(images, range(-trimmed_count, FRAME_COUNT - trimmed_count)):
            container.mux(video.encode(frame))
        sound = av.AudioFrame.from_ndarray(np.zeros((2, 32000), np.float32), "fltp", "stereo")
        sound.sample_rate, sound.pts = 8000, 0
        container.mux(audio.encode(sound) + audio.encode(None))
    frames, reason = load_all(path)
    assert reason == ""
    assert [find_nearest_index(images, loaded.image) for loaded in frames] == list(range(trimmed_count, FRAME_COUNT))


@pytest.mark.parametrize(("encoder", "message_format"), [("libx265", "h265"), ("libsvtav1", "av1")])
def test_a_damaged_packet_does_not_shift_later_stamps(tmp_path, images, encoder, message_format):
    packets = encode_packets(images, encoder, g="10")
    packets[13] = packets[13][0], b"\0\0\1\1junk"
    frames, reason = load_all(write_video_bag(tmp_path / "in", packets, COMPRESSED_VIDEO, message_format))
    assert "damaged" in reason
    assert len(frames) >= 20
    assert all(cdr.get_stamp(f.frame.header) == PERIOD * find_nearest_index(images, f.image) for f in frames)
