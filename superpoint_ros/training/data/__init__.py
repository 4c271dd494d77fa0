"""Training data: generated scenes, recorded frames, and augmented views of them."""
