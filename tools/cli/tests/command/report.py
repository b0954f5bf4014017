"""Checks the files of `fanwire bench report`, and prints the rows.

The arguments are the folder, the topic, and the topic as it is to be shown.
"""

import csv
import io
import json
import re
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

ROUTES = ["direct", "broker", "multicast"]
PERCENTILES = {"p50_us": 2, "p90_us": 10, "p99_us": 100, "p999_us": 1000, "max_us": 1}


class Page(HTMLParser):
    """The tags of a page, its topic, and the cells of the bodies of its tables."""

    def __init__(self, text):
        super().__init__()
        self.open, self.tags, self.topic, self.lines = [], [], "", []
        self.feed(text)
        assert not self.open, self.open

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        if tag != "meta":
            self.open.append(tag)
        if self.open[-2:] == ["tbody", "tr"]:
            self.lines.append([])

    def handle_endtag(self, tag):
        assert self.open.pop() == tag, tag

    def handle_data(self, data):
        if self.open[-1:] == ["code"] and self.tags[-1][1].get("id") == "topic":
            self.topic += data
        if self.open[-3:-1] == ["tbody", "tr"]:
            self.lines[-1].append(data)


def check_coverage(rows):
    def points(experiment, route, *keys):
        runs = [row for row in rows if row["whole_run"] and row["route"] == route]
        return [[row[key] for key in keys] for row in runs if row["experiment"] == experiment]

    for route in ROUTES:
        shapes = points("message_count", route, "publishers", "subscribers")
        assert shapes == [[1, 1], [2, 1], [1, 10]], shapes
        for experiment in ["publishers", "subscribers"]:
            assert points(experiment, route, experiment) == [[1], [2], [4], [8], [16]]
        assert len(points("message_size", route, "size_bytes")) == 6


def check_figures(row):
    if row["status"] != "ok":
        assert row["trouble"] and row["p50_us"] is row["messages_per_second"] is None, row
        return
    if row["experiment"] == "message_size":
        bits = row["messages_per_second"] * row["size_bytes"] * 8
        assert bits > 0 and abs(row["gigabits_per_second"] * 1e9 / bits - 1) < 1e-3, row
    else:
        assert row["samples"] == row["message_count"] * row["publishers"] * row["subscribers"], row
        known = [row[key] for key, needed in PERCENTILES.items() if row["samples"] >= needed]
        assert known == [row[key] for key in PERCENTILES if row[key] is not None], row
        assert known[0] > 0 and known == sorted(known), row
    if row["whole_run"]:
        assert row["received"] == row["sent"] * row["subscribers"] > 0 == row["lost"], row
        assert row["cpu_publishers_percent"] > 0 and row["cpu_subscribers_percent"] > 0, row
        assert (row["cpu_broker_percent"] is not None) == (row["route"] == "broker"), row


def check_csv(text, rows, spelt):
    for line, row in zip(csv.DictReader(io.StringIO(text), strict=True), rows, strict=True):
        assert line["topic"] == ("'" + spelt if spelt.startswith("=") else spelt), line
        for key, value in row.items():
            cell = line[key] if isinstance(value, str) else json.loads(line[key] or "null")
            assert cell == value, (key, line, row)


def check_page(text, rows, spelt):
    page = Page(text)
    assert page.topic == spelt, page.topic
    for tag, attributes in page.tags:
        assert tag not in ["script", "link", "img", "iframe", "object"] and "src" not in attributes
        assert attributes.get("href", "#").startswith("#"), attributes
    assert not re.search(r"url\(|@import|NaN", text)

    assert len(page.lines) == len(rows)
    shown = [(line[0].lower(), cell.replace(",", "")) for line in page.lines for cell in line]
    for row in rows:
        assert row["sent"] is None or (row["route"], str(row["sent"])) in shown, row
        assert row["trouble"] is None or any(row["trouble"] in line[-1] for line in page.lines)

    plots = [
        ElementTree.fromstring(svg) for svg in re.findall('(?s)<svg role="img".*?</svg>', text)
    ]
    assert len(plots) == 12
    routes = {row["route"] for row in rows if row["status"] == "ok"}
    for plot in plots:
        assert len({mark.get("fill") for mark in plot.findall("{*}polygon")}) == len(routes)


def main(folder, topic, spelt):
    files = {kind: Path(folder, f"report.{kind}").read_text() for kind in ["html", "csv", "json"]}
    for kind, text in files.items():
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", text), kind
    report = json.loads(files["json"])
    assert report["format_version"] == 1 and report["topic"] == topic, report["topic"]
    assert report["machine"]["cores"] >= 1 and report["machine"]["kernel"] in files["html"]
    rows = report["rows"]
    check_coverage(rows)
    for row in rows:
        check_figures(row)
    check_csv(files["csv"], rows, spelt)
    check_page(files["html"], rows, spelt)
    json.dump(rows, sys.stdout)


main(*sys.argv[1:])
