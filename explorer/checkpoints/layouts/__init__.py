"""A checkpoint's files -> its whole tensors, still unread. Each layout is a module with `read(paths) -> Contents`."""
