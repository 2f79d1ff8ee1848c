"""Faster R-CNN beside torchvision's, and on made-up scenes."""
