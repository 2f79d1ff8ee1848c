"""MindSpore's standard layers, and ours on the tuned CPU kernels."""
