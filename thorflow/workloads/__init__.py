"""The kinds of task. Each owns its data, loss, metrics, report and predictions."""
