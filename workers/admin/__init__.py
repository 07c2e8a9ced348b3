"""Changes that an operator makes to stored data."""
