"""A folder for each family of image networks. One that lists `FAMILIES` is found by its names."""
