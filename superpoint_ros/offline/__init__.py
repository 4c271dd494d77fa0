"""The work of `superpoint extract` and `superpoint show`."""
