"""Turns a trace into findings. Pure: it runs nothing and never imports torch."""
