"""The training loop, optimizer, checkpoints and device handling."""
