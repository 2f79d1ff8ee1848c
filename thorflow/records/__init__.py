"""The types of what is stored. They change only together with a migration."""
