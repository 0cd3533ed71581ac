"""A path, a glob or a run folder -> the checkpoints there, each as a set of files and the layout that reads them."""
