import cv2
import numpy as np

from superpoint_ros.scenes import generate_rgbd_sequence


def test_depth_and_poses_warp_one_frame_onto_another():
    sequence = generate_rgbd_sequence(120, (320, 240))
    image, depth = sequence.render(10)
    assert 0.5 < depth.min() < depth.max() < 4
    rows, columns = np.indices(depth.shape)
    points = np.dstack([columns, rows, np.ones_like(rows)]) @ np.linalg.inv(sequence.camera.matrix).T * depth[..., None]

    for index, baseline in ((14, 0.0), (10, 0.1)):
        motion = np.linalg.inv(sequence.poses[index]) @ sequence.poses[10]
        projected = (points @ motion[:3, :3].T + motion[:3, 3] - [baseline, 0, 0]) @ sequence.camera.matrix.T
        pixels = (projected[..., :2] / projected[..., 2:]).astype(np.float32)
        other_image, _ = sequence.render(index, baseline)
        warped = cv2.remap(other_image, pixels, None, cv2.INTER_LINEAR)
        in_view = warped > 0
        assert np.median(cv2.absdiff(warped, image)[in_view]) <= 3
        assert np.median(cv2.absdiff(other_image, image)[in_view]) > 10
