"""Readers for what the commands write, and stereo and RGB-D inputs for them."""

import sqlite3
from contextlib import closing
from functools import cache

import cv2
import h5py
import numpy as np

from superpoint_ros.scenes import generate_rgbd_sequence
from support.bags import make_image_messages, read_bag, write_bag
from support.rendering import make_camera_info

FRAME_COUNT, SIZE, BASELINE = 12, (320, 240), 0.2


def query_database(path, statement):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(statement).fetchall()


def count_frames(output):
    if output.suffix == ".h5":
        with h5py.File(output) as file:
            return len(file)
    if output.suffix == ".db":
        return len(query_database(output, "SELECT image_id FROM images JOIN keypoints USING (image_id)"))
    if output.suffix == ".mp4":
        return int(cv2.VideoCapture(str(output)).get(cv2.CAP_PROP_FRAME_COUNT))
    return len(read_bag(output)["/features"])


def read_contents(path):
    return [file.read_bytes() for file in (sorted(path.iterdir()) if path.is_dir() else [path])]


@cache
def render_sequence():
    """Return the sequence, and its left images, depths and right images."""
    sequence = generate_rgbd_sequence(FRAME_COUNT, SIZE)
    images, depths = zip(*map(sequence.render, range(FRAME_COUNT)), strict=True)
    return sequence, images, depths, [sequence.render(index, BASELINE)[0] for index in range(FRAME_COUNT)]


def get_true_positions():
    """Return the camera's positions in the frame of its first pose."""
    poses = render_sequence()[0].poses
    return (np.linalg.inv(poses[0]) @ poses)[:, :3, 3]


def write_rgbd_dataset(directory, covered_indices=()):
    """Write the sequence in the TUM layout, with black images at `covered_indices`."""
    from scipy.spatial.transform import Rotation

    sequence, images, depths, _ = render_sequence()
    gray_images = [image * (index not in covered_indices) for index, image in enumerate(images)]
    for name, arrays in (
        ("rgb", gray_images),
        ("depth", [np.rint(depth * 5000).astype(np.uint16) for depth in depths]),
    ):
        (directory / name).mkdir(parents=True)
        for index, array in enumerate(arrays):
            cv2.imwrite(str(directory / name / f"{index}.png"), array)
        lines = (f"{stamp:.6f} {name}/{index}.png\n" for index, stamp in enumerate(sequence.stamps))
        (directory / f"{name}.txt").write_text("".join(lines))
    rows = np.c_[sequence.stamps, sequence.poses[:, :3, 3], Rotation.from_matrix(sequence.poses[:, :3, :3]).as_quat()]
    np.savetxt(directory / "groundtruth.txt", rows, "%.6f", header="timestamp tx ty tz qx qy qz qw")
    (directory / "camera.yaml").write_text(
        f"image_width: {SIZE[0]}\nimage_height: {SIZE[1]}\ndistortion_model: plumb_bob\n"
        f"camera_matrix: {{rows: 3, cols: 3, data: {sequence.camera.matrix.ravel().tolist()}}}\n"
        "distortion_coefficients: {rows: 1, cols: 5, data: [0, 0, 0, 0, 0]}\n"
    )
    return directory


def write_stereo_bag(path):
    sequence, left_images, _, right_images = render_sequence()
    matrix, messages = sequence.camera.matrix, []
    for side, images, baseline in (("left", left_images, 0.0), ("right", right_images, BASELINE)):
        image_messages = make_image_messages(images, f"/stereo/{side}/image_rect")
        projection = np.c_[matrix, [-matrix[0, 0] * baseline, 0, 0]]
        header = image_messages[0][1].header
        info = make_camera_info(header=header, width=SIZE[0], height=SIZE[1], k=matrix.ravel(), p=projection.ravel())
        messages += [(f"/stereo/{side}/camera_info", info), *image_messages]
    return write_bag(path, messages)
