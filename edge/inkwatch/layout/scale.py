"""The working resolution to which every page is resampled, and the ink threshold at that resolution."""

WORKING_DPI = 150
MM = WORKING_DPI / 25.4  # one millimeter, in working pixels
INK_LEVEL = 40  # an ink pixel is more than this many gray levels (of 255) darker than the surrounding paper
