"""Cameras, poses and robust estimation."""
