"""Answers to the API server's admission reviews."""
