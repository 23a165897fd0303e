"""`fuse` and `unfuse`. A toolkit's classes are recognised by their names, so none of them is imported."""
