"""Redis: reaching it, running one, and reading and writing a shard in it."""
