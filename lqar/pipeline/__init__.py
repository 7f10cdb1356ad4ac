"""Clips to predictions: decode, extract, encode, map, classify."""
