"""One file's bytes -> named references to its tensors. Nothing here runs a file's code or reads its weights."""
