"""Folders, documents and bundles on any fsspec file system."""
