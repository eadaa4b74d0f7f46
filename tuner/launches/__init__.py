"""Tunes a Triton kernel from its launches, with no launcher written for the purpose."""
