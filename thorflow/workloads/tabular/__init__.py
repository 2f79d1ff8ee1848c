"""Two classes for each row of a table, with Wide&Deep."""
