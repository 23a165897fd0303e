"""`fuse` and `unfuse`. A toolkit's classes are recognised by their names, so none is imported for another's model."""
