"""Wide&Deep, and the tables of numbers and categories that it reads."""
