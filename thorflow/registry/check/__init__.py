"""`thorflow store check`: finds damage, orphans and leftovers, and repairs them."""
