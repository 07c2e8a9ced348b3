"""Which sources are broken: what is remembered of each, and the rules. See docs/health.md."""
