"""A run's report, as HTML, as Markdown and for TensorBoard."""
