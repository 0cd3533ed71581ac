"""What capture and the monitor both know of torch: layers, hooks, tensor trees, wrappers, ranks and FLOPs."""
