"""The worker process: it shares out the shards, runs their loops, and serves metrics and health."""
