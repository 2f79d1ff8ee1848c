"""Finds the images that show the same photo: cheap candidates, confirmed on aligned detail."""
