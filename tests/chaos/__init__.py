"""Breaks workers and servers under load, and compares every result with an offline fold."""
