"""Network architectures and their transformations."""
