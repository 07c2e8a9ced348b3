"""One shard's loop, and what it knows while the shard is its own."""
