"""Runs a sweep: asks the search, drives the workers and keeps the records."""
