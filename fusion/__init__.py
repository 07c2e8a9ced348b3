"""Dempster-Shafer belief functions, and the engine that fuses a stream of them."""
