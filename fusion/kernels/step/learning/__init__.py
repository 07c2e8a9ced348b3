"""`learn`: each source's confusion matrix, found without labels. It starts in `update`."""
