"""Recognises what a source holds, and lists its images with their splits and classes."""
