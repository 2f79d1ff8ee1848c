"""From a recipe and overrides to checked settings."""
