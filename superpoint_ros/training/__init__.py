"""Training on generated scenes. The only code that imports PyTorch."""
