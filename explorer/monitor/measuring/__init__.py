"""What is measured: the tensors' statistics, the flags that they raise, and the summary table."""
