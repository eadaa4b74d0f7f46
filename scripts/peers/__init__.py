"""The processes that bench_tuning.py starts, and the sweep files of its cases."""
