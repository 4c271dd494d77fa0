"""Training objectives, one in each module."""
