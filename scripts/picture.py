"""The picture in the README: a plan after an apply on moto, at the sample prices in picture_data/."""

import os
import tempfile
from contextlib import closing
from html import escape
from pathlib import Path
from unittest.mock import patch

from rich.console import Console

import skyplan
from skyplan.render.terminal import line
from skyplan.render.text import plan_lines
from tests.support.cloud import Cloud

SPEC = """
project: vision
ssh: {allowed_cidrs: [203.0.113.0/24]}
defaults:
  resources: {infra: aws/us-east-1, image_id: ami-12c6146b}
clusters:
"""
BEFORE = """
  trainer: {num_nodes: 2, resources: {accelerators: "A100:8"}}
  eval: {resources: {accelerators: A10G}}
  notebook: {resources: {accelerators: L4}}
"""
AFTER = """
  trainer: {num_nodes: 4, resources: {accelerators: "A100:8"}}
  eval: {resources: {accelerators: A10G, image_id: ami-0b2b2b2b}}
  notebook: {state: stopped, resources: {accelerators: L4}}
  sweep:
    matrix: {lr: ["0.1", "0.01"], seed: [1, 2]}
    resources: {accelerators: L4, use_spot: true}
"""
COLUMNS, CELL, ROW, MARGIN = 96, 8.4, 19, 18
COLOURS = {None: "#e6edf3", "green": "#56d364", "yellow": "#e3b341", "red": "#ff7b72"}


def _plan():
    catalog = Path(__file__).with_name("picture_data")
    with tempfile.TemporaryDirectory() as home, closing(Cloud()) as cloud:
        kept = {name: value for name, value in os.environ.items() if name.startswith(("PATH", "MOTO_"))}
        environment = kept | {"HOME": home, "SKYPLAN_CATALOG": str(catalog)}
        with patch.dict(os.environ, environment | cloud.environment, clear=True, AWS_EC2_METADATA_DISABLED="true"):
            spec = Path(home, "skyplan.yaml")
            spec.write_text(SPEC + BEFORE)
            project = skyplan.load(spec)
            outcome = skyplan.apply(project, skyplan.plan(project))
            assert outcome.ok, outcome.failed
            spec.write_text(SPEC + AFTER)
            return skyplan.plan(skyplan.load(spec))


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
