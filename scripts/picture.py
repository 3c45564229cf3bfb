"""The picture in the README: the real planner and renderer, on the specs below and the prices in picture_data/."""

import os
import tempfile
from contextlib import closing
from html import escape
from pathlib import Path
from unittest.mock import patch

from rich.console import Console

import skyplan
from skyplan.api.session import Session
from skyplan.planning.as_applied import state_after
from skyplan.planning.inputs import Options
from skyplan.render.terminal import line
from skyplan.render.text import plan_lines
from skyplan_schemas.records import Recorded

SPEC = """
project: vision
ssh: {allowed_cidrs: [203.0.113.0/24]}
defaults:
  resources: {infra: aws/us-east-1, autostop: 1h}
clusters:
"""
BEFORE = """
  trainer: {num_nodes: 2, resources: {accelerators: "A100:8"}}
  eval: {resources: {accelerators: A10G, image_id: ami-0a1}}
  notebook: {resources: {accelerators: L4}}
"""
AFTER = """
  trainer: {num_nodes: 4, resources: {accelerators: "A100:8"}}
  eval: {resources: {accelerators: A10G, image_id: ami-0b2}}
  notebook: {state: stopped, resources: {accelerators: L4}}
  sweep:
    matrix: {lr: ["0.1", "0.01"], seed: [1, 2]}
    resources: {accelerators: L4, use_spot: true, autostop: {down: true}}
"""
COLUMNS, CELL, ROW, MARGIN = 88, 8.4, 19, 18
COLOURS = {None: "#e6edf3", "green": "#56d364", "yellow": "#e3b341", "red": "#ff7b72"}


def _plan():
    state, catalog = Recorded("vision"), Path(__file__).with_name("picture_data")
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, SKYPLAN_CATALOG=str(catalog)):
        for clusters in (BEFORE, AFTER):
            Path(folder, "skyplan.yaml").write_text(SPEC + clusters)
            project = skyplan.load(folder)
            with closing(Session(project, state)) as session:
                plan = session.plan(project.desired, Options(), offline=True)
                if clusters is BEFORE:
                    state = state_after(plan, session.providers.traits, session.supplies.content)
    # The picture stands for a plan against applied machines, which carries no notice about being offline.
    return plan.but(speculative=None)


def _spans(text):
    column = 0
    for segment in text.render(Console()):
        style = segment.style
        if segment.text.strip():
            colour = COLOURS[style.color.name if style and style.color else None]
            weight = ' font-weight="bold"' if style and style.bold else ""
            yield f'<tspan x="{MARGIN + column * CELL:.1f}" fill="{colour}"{weight}>{escape(segment.text)}</tspan>'
        column += len(segment.text)


def plan_svg():
    lines = [line(("$ ", "green"), "skyplan plan"), *plan_lines(_plan(), COLUMNS)]
    width, height = round(COLUMNS * CELL + 2 * MARGIN), len(lines) * ROW + 2 * MARGIN
    rows = [
        f'<text y="{MARGIN + 14 + number * ROW}" xml:space="preserve">{"".join(_spans(text))}</text>'
        for number, text in enumerate(lines)
        if text.plain
    ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
            ' font-family="Menlo, DejaVu Sans Mono, Liberation Mono, monospace" font-size="14">',
            "<title>The output of skyplan plan</title>",
            '<rect width="100%" height="100%" rx="8" fill="#0d1117"/>',
            *rows,
            "</svg>\n",
        ]
    )
