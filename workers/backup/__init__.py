"""Copies a namespace to one file beside running workers, and back."""
