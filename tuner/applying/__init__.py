"""Puts exported winners to work. Only `calls`, which runs the user's code, loads torch."""
