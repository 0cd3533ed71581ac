"""A session as something to keep or share: one HTML file, a plotly figure, or TensorBoard's projector files."""
