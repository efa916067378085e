"""Annotation file formats, each read and written in one place."""
