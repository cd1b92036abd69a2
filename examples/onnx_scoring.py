"""Score rows with the folder that `export --format onnx` writes, as a program in another language would.

It follows that folder's README.md and description.json, and does not import one-embedding. It needs onnxruntime, xxhash
and NumPy, and lmdb if the rows are outside the graph.

    python onnx_scoring.py FOLDER rows.jsonl
"""

import datetime
import json
import math
import os
import re
import sys
import unicodedata
import zoneinfo
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
import xxhash

UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
EPOCH = datetime.datetime.fromtimestamp(0, datetime.UTC)


def instant(text):
    time = datetime.datetime.fromisoformat(text)
    return time if time.tzinfo else time.replace(tzinfo=datetime.UTC)


def text_of(value):
    """The value rules of version 2."""
    text = "" if value is None else unicodedata.normalize("NFC", str(value).strip())
    if text in ("nan", "NaN", "\\N"):
        return ""
    if text.lower() in ("true", "false"):
        return str(int(text.lower() == "true"))
    if re.fullmatch(r"-?\d+(\.\d+e[-+]?|e[-+])\d{1,3}", text, re.IGNORECASE):
        return np.format_float_positional(float(text) + 0, trim="-")
    if re.fullmatch(r"-?\d+\.\d+", text):
        text = text.rstrip("0").removesuffix(".")
        return "0" if text == "-0" else text
    if re.fullmatch(r"\d{4}-\d\d-\d\d([T ][\d:.]+(Z|[-+][\d:]+)?)?", text):
        return np.format_float_positional((instant(text) - EPOCH) / datetime.timedelta(milliseconds=1), trim="-")
    return text.lower() if re.fullmatch(UUID, text.lower()) else text


def key_of(text, field):
    return int.from_bytes(xxhash.xxh64_digest(text.encode(), int(field["seed"])), signed=True)


class Model:
    def __init__(self, folder):
        self.about = json.loads((folder / "description.json").read_text("utf-8"))
        if self.about["value_rules"] != 2:
            raise ValueError("This example has the value rules of version 2 only.")
        self.session = onnxruntime.InferenceSession(folder / "model.onnx")
        self.table = None
        if self.about["rows"]:
            import lmdb

            self.table = lmdb.open(str(folder / self.about["rows"]), readonly=True, lock=False)

    def time_part(self, value, part):
        if not (text := "" if value is None else str(value).strip()):
            return ""
        if re.fullmatch(r"-?[\d.]+", text):
            seconds = float(text)
            while abs(seconds) >= 1e11:
                seconds //= 1000
            time = datetime.datetime.fromtimestamp(seconds, datetime.UTC)
        else:
            time = instant(text)
        if zone := self.about["time_zone"]:
            is_offset = zone[0] in "+-"
            time = time.astimezone(instant(f"2000-01-01T00:00{zone}").tzinfo if is_offset else zoneinfo.ZoneInfo(zone))
        return str(time.hour if part == "hour" else time.weekday())

    def key(self, row, field):
        value = row.get(field["column"])
        return key_of(self.time_part(value, field["part"]) if "part" in field else text_of(value), field)

    def numbers(self, row):
        numbers = []
        for field in self.about["numbers"]:
            value = row.get(field["column"])
            numbers += (value or [None] * field["length"]) if field["length"] else [value]
        return numbers

    def entries(self, row, field):
        """Return a bag's keys, each with its weight."""
        entries = row.get(field["column"]) or []
        if isinstance(entries, str):
            entries = entries.split(self.about["list_separator"])
        pairs = [(one["id"], one["weight"]) if isinstance(one, dict) else (one, None) for one in entries]
        pairs = [(key_of(text_of(value), field), weight) for value, weight in pairs if text_of(value)]
        return [(key, 1 / len(pairs) if weight is None else self.tamed(weight)) for key, weight in pairs]

    def tamed(self, weight):
        is_large = self.about["tames_weights"] and abs(weight) > 1
        return math.copysign(1 + math.log(abs(weight)), weight) if is_large else weight

    def rows_of(self, keys, fields):
        with self.table.begin() as table:

            def row(key, field):
                found = table.get(key.to_bytes(8, signed=True))
                return np.frombuffer(found, "<f4") if found else field["default_row"]

            rows = np.array([list(map(row, own, fields)) for own in keys])
        return rows.reshape(len(keys), len(fields), self.about["inputs"]["rows"]["shape"][2])

    def predict(self, rows):
        keys = [[self.key(row, field) for field in self.about["keys"]] for row in rows]
        feed = {"numbers": list(map(self.numbers, rows)), "keys": keys}
        if self.table:
            feed["rows"] = self.rows_of(keys, self.about["keys"])
        for number, field in enumerate(self.about["bags"]):
            bags = [self.entries(row, field) for row in rows]
            length = max(1, *map(len, bags))
            bags = [[(0, 0)] * (length - len(bag)) + bag for bag in bags]
            feed[f"bag{number}_keys"] = keys = [[key for key, _ in bag] for bag in bags]
            feed[f"bag{number}_weights"] = [[weight for _, weight in bag] for bag in bags]
            if self.table:
                feed[f"bag{number}_rows"] = self.rows_of(keys, [field] * length)
        feed = {name: np.array(feed[name], port["dtype"]) for name, port in self.about["inputs"].items()}
        return self.session.run(["prediction"], feed)[0]


if __name__ == "__main__":
    folder, rows = map(Path, sys.argv[1:])
    for prediction in Model(folder).predict(list(map(json.loads, rows.read_text("utf-8").splitlines()))):
        print(json.dumps(prediction.tolist()))
