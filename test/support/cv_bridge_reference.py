"""Run by the system's Python: what cv_bridge makes of each image in a pickle, as gray."""

import pickle
import sys

from cv_bridge import CvBridge
from sensor_msgs.msg import Image

with open(sys.argv[1], "rb") as file:
    cases = pickle.load(file)
results = [CvBridge().imgmsg_to_cv2(Image(**fields), target).tolist() for fields, target in cases]
with open(sys.argv[1], "wb") as file:
    pickle.dump(results, file)
