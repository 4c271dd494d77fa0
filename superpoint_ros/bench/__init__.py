"""The parts of `superpoint bench`."""
