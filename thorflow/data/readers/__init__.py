"""A module for each format of labels. One that lists `READERS` is found by `reader.layouts`."""
