"""From a published model to its answers, for `thorflow predict` and `thorflow.load`."""
