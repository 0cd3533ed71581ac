"""What users call data, turned into ordered batches, labels, thumbnails and a table of rows."""
