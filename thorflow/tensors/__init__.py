"""Small helpers over MindSpore's tensors and parameters."""
