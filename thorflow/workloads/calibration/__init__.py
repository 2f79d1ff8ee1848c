"""Makes a classifier's probabilities true, and checks that they are."""
