"""The compiled core. Private: the modules of `fusion` are its interface."""
