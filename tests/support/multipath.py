"""The public scenario of one collar heard on four paths."""

from datetime import datetime

from tests.support import vectors
from waystation.times import format_time, from_datetime


def deliveries():
    return vectors.load("opencollar/multipath/deliveries.jsonl")


def received_at(delivery):
    return from_datetime(datetime.fromisoformat(delivery["received_at"]))


def check(records, path_names=None):
    """Compare with the scenario's ground truth. `path_names` says what each path became."""
    path_names = {"iridium": "satellite", "rawlog": "file"} | (path_names or {})
    truth = vectors.load("opencollar/multipath/expected.json")["records"]
    truth.sort(key=lambda true: true.get("time") or true["store_time"])
    assert len(records) == len(truth) == 15
    for record, true in zip(records, truth, strict=True):
        kind = record["values"].get("event") or record["type"].replace("state", "status")
        time = format_time(1000 * (true.get("time") or true["store_time"]))
        assert (kind, record["time"], record["valid"]) == (true["type"], time, True)
        paths = {delivery["path"] for delivery in record["deliveries"]}
        assert paths == {path_names.get(path, path) for path in true["paths"]}, true["id"]
        if kind == "position":
            ours = [record["values"][n] for n in ("lat", "lon", "alt", "accuracy", "satellites")]
            theirs = [true[n] for n in ("latitude", "longitude", "altitude", "h_acc_est", "SIV")]
            assert (ours, record["time_source"]) == (theirs, "true")
