"""Runs extraction, reading and rendering in child processes, so that a crash or a hang affects only one file."""
