"""The ten digits as strokes on the pad, and a mouse that draws them."""

import numpy as np


def arc(x, y, wide, tall, start, end):
    """Clockwise on the screen, in degrees from the right."""
    angles = np.radians(np.linspace(start, end, 12))
    return np.column_stack([x + wide * np.cos(angles), y + tall * np.sin(angles)]).tolist()


DIGITS = [
    [arc(0.5, 0.5, 0.2, 0.33, -90, -450)],
    [[[0.52, 0.15], [0.5, 0.85]]],
    [[*arc(0.48, 0.33, 0.18, 0.17, 190, 390), [0.3, 0.82], [0.75, 0.82]]],
    [arc(0.48, 0.32, 0.19, 0.16, 200, 450) + arc(0.48, 0.66, 0.22, 0.18, 270, 510)],
    [[[0.45, 0.15], [0.25, 0.6], [0.75, 0.58]], [[0.65, 0.3], [0.58, 0.85]]],
    [[[0.7, 0.16], [0.35, 0.17], [0.33, 0.47], *arc(0.47, 0.65, 0.21, 0.19, 250, 500)]],
    [[[0.56, 0.15], [0.38, 0.35], *arc(0.5, 0.68, 0.19, 0.16, 190, -160)]],
    [[[0.28, 0.18], [0.72, 0.18], [0.45, 0.85]]],
    [arc(0.5, 0.32, 0.17, 0.16, 90, 450), arc(0.5, 0.66, 0.19, 0.18, 270, 630)],
    [[*arc(0.49, 0.33, 0.18, 0.16, 0, -360), [0.68, 0.6], [0.6, 0.82], [0.4, 0.85]]],
]


def draw(screen, strokes):
    pad = screen.control("Drawing pad")
    pad.scroll_into_view_if_needed()
    box = pad.bounding_box()
    for stroke in strokes:
        screen.drag(*(np.array(stroke) * [box["width"], box["height"]] + [box["x"], box["y"]]))
