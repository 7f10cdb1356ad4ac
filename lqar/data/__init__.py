"""Listing clips from files, folders, manifests and named data sets. Nothing is decoded here."""

from lqar.data.load import Source, load_clips

__all__ = ["Source", "load_clips"]
