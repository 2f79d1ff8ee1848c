"""Ranks on other machines, over SSH or in a Kubernetes job."""
