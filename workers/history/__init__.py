"""What was reported and decided in the past: recording it, and answering questions from it."""
