"""Detects, recognizes and checks the exercises on arithmetic worksheets."""
