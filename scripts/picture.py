"""Reads the demo's output, and prints some of its scenes as an SVG of a terminal."""

import sys
from html import escape

TITLES = ("The reply is lost", "The reply is lost, on a third-party server")
CELL, LINE, MARGIN, RIGHT_COLUMN = 8.5, 20, 16, 42
COLOURS = {"duplicate": "#ff8b8b", "error": "#ff8b8b", "Outcome": "#8be0a4", "fault": "#f2cc60"}


def draw(text, column, row):
    colour = next((colour for word, colour in COLOURS.items() if word in text), "#e6edf3")
    place = f'x="{MARGIN + column * CELL}" y="{MARGIN + (row + 0.75) * LINE}"'
    return f'<text {place} fill="{colour}" xml:space="preserve">{escape(text.rstrip())}</text>'


scenes = [scene.splitlines() for scene in sys.stdin.read().split("\n\n")]
chosen = [scene for scene in scenes if scene[0].partition(". ")[2] in TITLES]
if len(chosen) != len(TITLES):
    sys.exit(f"The demo did not show each of these scenes: {TITLES}")
lines = ["$ counterfoil demo", *(line for scene in chosen for line in ("", *scene))]
size = f'width="{2 * MARGIN + 80 * CELL:g}" height="{2 * MARGIN + len(lines) * LINE}"'
print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="14">')
print(f'<rect {size} rx="8" fill="#161b22"/>')
for row, line in enumerate(lines):
    if line[RIGHT_COLUMN - 2 : RIGHT_COLUMN] == "  ":
        print(draw(line[:RIGHT_COLUMN], 0, row), draw(line[RIGHT_COLUMN:], RIGHT_COLUMN, row))
    else:
        print(draw(line, 0, row))
print("</svg>")
