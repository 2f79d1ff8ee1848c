"""A source as a tree of files, with archives as folders. It knows no format of labels."""
