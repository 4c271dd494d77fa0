# Every parameter, at its default. Copy this file, and pass it as params_file.

/**/superpoint:
  ros__parameters:
    # A bundled or downloaded model's name, or an ONNX file.
    model: "default"
    # How scores are computed and suppressed.
    # One of LightGlueV1, A65V1, MagicLeapDemoV1.
    profile: "LightGlueV1"
    # The maximum number of keypoints in a frame.
    max_keypoints: 1024
    # The minimum score, from 0 to 1. -1: the profile's.
    detection_threshold: -1.0
    # Suppression radius in pixels. -1: the profile's.
    nms_radius: -1
    # LightGlueV1's rounds that recover suppressed points. -1: the model's, or else 2.
    nms_refinement_rounds: -1
    # Pixels at the edge without keypoints. -1: the profile's.
    border_margin: -1
    # An image file of the frames' shape: no keypoints where it is black.
    mask: ""
    # Distribute keypoints evenly over a grid with this many cells on its longer side. 0: off.
    spread_grid: 0
    # Scale frames down to this many pixels on the longer side first. 0: never.
    max_size: 0
    # Refine positions to a fraction of a pixel.
    subpixel: true
    # int8 is the unit vector times 127.
    # One of float32, int8.
    descriptor_type: "float32"
    # Threads for one frame.
    threads: 1
    # ONNX Runtime's execution provider.
    # One of CPU, CUDA, TensorRT, OpenVINO.
    provider: "CPU"
    # The position of descriptors in their cells. auto: as the model says, else as the profile does.
    # One of auto, centred, lightglue, magicleap.
    descriptor_grid: "auto"
    # The value of white for a model with float input. 0: as the model says, else 1.
    input_max: 0.0

/**/matcher:
  ros__parameters:
    # A match's descriptor distance must be below this fraction of the second best.
    ratio: 0.9
    # Maximum distance from the epipolar line, in pixels of the image after max_size.
    max_error: 1.5
    # Frames that a point may go undetected and keep its id.
    max_missed: 3
    # Publish about this many long, evenly spread tracks without gaps. 0: all tracks.
    max_tracks: 0
    # Whether the images were rectified. auto: yes if their topic's name has the word rect or rectified.
    # One of auto, raw, rectified.
    image_geometry: "auto"
    # Metres between raw stereo cameras. 0: from the right camera_info's P.
    baseline: 0.0
    # For raw stereo cameras with no R in camera_info: a text file with the 4×4 pose, in metres.
    right_from_left: ""
    # Counts per metre of integer depth images. 0: 1000 for topics, 5000 for TUM's layout.
    depth_scale: 0.0
    # Compute points from the registered depth topic.
    rgbd: false
    # Seconds by which the stamps of an image and its depth may differ.
    depth_tolerance: 0.02
    # Publish VINS-Fusion's feature message. max_tracks 0 then means 150.
    publish_vins: false
    # Publish RTAB-Map's RGBDImage. It needs stereo or depth.
    publish_rgbd_image: false

/**/odometry:
  ros__parameters:
    # Number of keyframes that are refined together.
    window_size: 5
    # A frame becomes a keyframe when it tracks less than this fraction of the last one's points.
    keyframe_ratio: 0.4
    # Tracking is lost below this number of inliers. Recovery needs twice as many.
    min_inliers: 12
    # Number of recent keyframes that a lost camera is matched against.
    recovery_keyframes: 20
    # The fixed frame of the poses.
    odom_frame: "odom"
    # The robot's frame. /tf_static must connect it to the camera's optical frame.
    base_frame: "base_link"
    # Publish the transform from odom_frame to base_frame on /tf. No other node may publish it.
    publish_tf: false
    # Maximum number of poses on the path topic. A longer path is thinned.
    path_length: 1000

/**:
  ros__parameters:
    # Configure and activate without a lifecycle manager.
    autostart: true
    # Use the topics under left/ and right/, paired by stamp.
    stereo: false
    # Seconds by which the stamps of a stereo pair may differ.
    stereo_tolerance: 0.005
    # The reliability of the frame subscriptions. auto: the publisher's.
    # One of auto, reliable, best_effort.
    reliability: "auto"
    # Queue every frame, for bag replay. Otherwise only the newest is kept.
    lossless: false
    # The capacity of the frame queue in lossless mode.
    queue_size: 64
    # Seconds without input before a warning.
    silence_timeout: 5.0
