# Generated from the specs in crates/alignkit/src/ops by `python3 dev.py generate`. Do not edit.
"""The functions and the results of every front end."""
