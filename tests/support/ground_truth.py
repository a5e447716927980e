"""Compares the regions of a result with the known positions of a paper's lines."""


def find_covered_lines(lines, regions):
    """Return whether the center of each line, given as a dict with `page` and `box`, lies in one of `regions`."""
    return [any(_contains_line_center(region, line) for region in regions) for line in lines]


def _contains_line_center(region, line):
    left, top, right, bottom = region.box
    center_x = (line["box"][0] + line["box"][2]) / 2
    center_y = (line["box"][1] + line["box"][3]) / 2
    return region.page == line["page"] and left < center_x < right and top < center_y < bottom
