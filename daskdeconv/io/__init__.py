"""Readers: every supported layout as one block-readable matrix."""
