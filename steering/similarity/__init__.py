"""Similarity judgments on triplets of items, and the spaces that they imply."""
