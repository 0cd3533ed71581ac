"""The kinds of `Source`: live, saved, arrays and projector files, and those that wrap others."""
