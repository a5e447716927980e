"""Recognizes a page of text character by character, following PageNet."""
