"""Deployment definitions and the shipped recipes, as package data."""
