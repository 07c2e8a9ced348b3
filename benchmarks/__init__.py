"""Speed and memory, each measured beside its peer or floor. See docs/performance.md."""
