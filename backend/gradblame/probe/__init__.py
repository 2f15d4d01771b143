"""Runs inside the script's process and writes the trace.

It imports only torch and the standard library, and only relatively, so that `launcher.py` can load
it into an interpreter that has torch but not gradblame. It keeps to the syntax of Python 3.10.
"""
