"""Conversion of features, tracks and 3-D points to the messages of SLAM back ends."""
