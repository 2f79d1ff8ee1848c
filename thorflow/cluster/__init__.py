"""Plans, starts and supervises the ranks, on this machine or on others."""
