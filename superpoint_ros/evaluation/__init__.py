"""Accuracy, speed, and the report that shows them."""
