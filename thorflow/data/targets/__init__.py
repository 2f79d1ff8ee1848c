"""A codec for each kind of target, such as a class or boxes."""
