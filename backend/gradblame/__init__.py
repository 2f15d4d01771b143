"""gradblame: find the line that broke a PyTorch backward pass."""

__version__ = "0.1.0"
