"""Uplink events as ChirpStack v4 publishes them."""

import base64
import json
from datetime import UTC, datetime


def uplink(dev_eui, port, payload, counter=1, time=None, **changes):
    """A topic and a body."""
    time = time or datetime.now(UTC).isoformat()
    body = {
        "time": time,
        "deviceInfo": {"devEui": dev_eui},
        "devAddr": "01020304",
        "fCnt": counter,
        "fPort": port,
        "data": base64.b64encode(payload).decode(),
        "rxInfo": [{"gatewayId": "aa555a0000000001", "nsTime": time, "rssi": -97, "snr": 7.5}],
        "txInfo": {"frequency": 868100000},
    }
    return f"application/1/device/{dev_eui}/event/up", json.dumps(body | changes).encode()
