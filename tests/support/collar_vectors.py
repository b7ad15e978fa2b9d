"""Checks decoded OpenCollar frames against the output of the vendor's decoder.

Our output is translated back into the vendor's names and units, and then compared whole.
"""

from collections import deque

TOLERANCE = 1e-9
# Each of these is printed by only some versions of the vendor's decoder.
OPTIONAL_KEYS = {"version", "rf_scan"}

PATHS = {"iridium": "satellite", "rawlog": "file", "ble_adv": "ble"}
RESET_BITS = {"power_on": 0, "pin": 1, "watchdog": 2, "software": 4, "lockup": 8}
FENCE_RESULTS = ["ok", "power_fault", "no_quiet_gap", "adc_fault", "other"]
HARDWARE_TYPES = {"RhinoEdge": 1, "CatTracker": 4, "RangerEdge": 5, "CollarEdge": 8, "FreeEdge": 9}
FIRMWARE_TYPES = HARDWARE_TYPES | {"WisentEdge": 3, "ScannerEdge": 7, "FenceEdge": 10}

# The vendor's name, then ours.
FIX_NAMES = {
    "latitude": "lat",
    "longitude": "lon",
    "altitude": "alt",
    "h_acc_est": "accuracy",
    "hot_retry": "hot_retries",
    "cold_retry": "cold_retries",
    "ttf": "time_to_fix",
    "fixType": "fix_type",
    "SIV": "satellites",
    "pDOP": "pdop",
    "active_t": "active_tracking",
    "cog": "course",
}
STATUS_NAMES = {
    "temp": "temperature",
    "acc_x": "acceleration_x",
    "acc_y": "acceleration_y",
    "acc_z": "acceleration_z",
    "locked": "pin_set",
    "msg": "unread_text",
    "lr_sat": "radio_satellites",
    "err_lr": "radio_error",
    "err_lr_join": "join_error",
    "err_ble": "ble_error",
    "err_ublox": "gnss_error",
    "err_acc": "accelerometer_error",
    "err_bat": "battery_error",
    "err_ublox_fix": "last_fix_failed",
    "err_flash": "flash_error",
    "sat_support": "iridium_enabled",
    "sat_try": "iridium_attempts",
    "rf_scan": "rf_scan_enabled",
    "fence": "fence_enabled",
}
CARDIAC_NAMES = {
    "cmdq_rr_median_modesum": "rr_median_mode_sum",
    "cmdq_activity_average": "activity_average",
    "cmdq_activity_max": "activity_max",
    "cmdq_active_min_in_last_hour": "active_minutes",
    "cmdq_h_impedance": "impedance",
    "cmdq_hrv": "hrv",
}
SWITCH_NAMES = {
    "activity": "switch_active",
    "num_of_active_detections": "switch_activations",
    "impulse_count": "switch_impulses",
}
AIR_NAMES = {
    "air_q_pm2_5_mass": "pm2_5_mass",
    "air_q_pm1_mass": "pm1_mass",
    "air_q_pm10_mass": "pm10_mass",
    "air_q_pm2_5_num": "pm2_5_count",
    "air_q_pm1_num": "pm1_count",
    "air_q_pm10_num": "pm10_count",
    "air_q_is_obstructed": "air_inlet_obstructed",
    "air_q_IAQ": "air_quality_index",
    "air_q_temperature": "air_temperature",
    "air_q_pressure": "air_pressure",
    "air_q_humidity": "air_humidity",
    "air_q_raw_gas": "gas_resistance",
}


def decode_arguments(vector):
    """The payload, path and port with which a transport would hand this vector over."""
    port = {"lorawan": vector["port"], "ble_adv": 0x0A61}.get(vector["path"])
    return bytes.fromhex(vector["hex"]), PATHS.get(vector["path"], vector["path"]), port


def check_frame(vector, decoded):
    """`decoded` is plain JSON: `readings` (each `type`, `time`, `values`), `facts`, `problems`."""
    malformed = vector.get("malformed", False)
    assert bool(decoded["problems"]) == malformed, f"problems: {decoded['problems']}"
    if vector.get("no_position"):
        for reading in decoded["readings"]:
            assert reading["type"] != "position", "this must not be a position"
            assert not {"lat", "lon"} & reading["values"].keys(), "this must not be a position"

    output = Output(decoded)
    expected = (vector["expect"] or {}) | vector.get("correct", {})
    if vector["port"] == 29:
        sound = list(expected.items())[: vector["good_records"] if malformed else None]
        _assert_same(_stream(output, dict(sound)), dict(sound), "stream")
    elif vector["port"] in (3, 31) and not expected:
        output.fact(vector["port"])  # an answer about which the vector says nothing
    elif not malformed:
        _assert_same(_message(output, vector["port"], expected), expected, "message")
    assert not output.readings, f"readings left over: {list(output.readings)}"
    assert not output.facts, f"facts left over: {output.facts}"


class Output:
    """Hands out each reading and fact once, in order."""

    def __init__(self, decoded):
        self.readings = deque(decoded["readings"])
        self.facts = list(decoded["facts"])
        self.store_time = None

    def timed(self, kind, event=None):
        assert self.readings, f"a {kind} is missing"
        reading = self.readings.popleft()
        assert (reading["type"], reading["values"].get("event")) == (kind, event), reading
        return reading["values"], None if reading["time"] is None else reading["time"] / 1000

    def untimed(self, kind, event=None):
        values, time = self.timed(kind, event)
        assert time == self.store_time, f"a {kind} has the time {time}, not {self.store_time}"
        return values

    def has_fact(self, port):
        return any(fact["port"] == port for fact in self.facts)

    def fact(self, port):
        assert self.has_fact(port), f"a fact of port {port} is missing"
        return self.facts.pop([fact["port"] for fact in self.facts].index(port))


def _assert_same(ours, theirs, where):
    if isinstance(theirs, dict):
        keys = ours.keys() - (OPTIONAL_KEYS - theirs.keys())
        assert keys == theirs.keys(), f"{where}: only one side has {keys ^ theirs.keys()}"
        for key in theirs:
            _assert_same(ours[key], theirs[key], f"{where}.{key}")
    elif isinstance(theirs, int | float):
        assert abs(ours - theirs) <= TOLERANCE, f"{where}: {ours} is not {theirs}"
    else:
        assert ours == theirs, f"{where}: {ours!r} is not {theirs!r}"


def _stream(output, expected):
    fact = output.fact(29)
    assert fact["records"] == len(expected), f"{fact['records']} records, not {len(expected)}"
    records = {}
    for key, port, time in zip(expected, fact["ports"], fact["store_times"], strict=True):
        output.store_time = time / 1000
        data = _message(output, port, expected[key]["data"])
        records[key] = {"data": data, "port": port, "timestamp": output.store_time}
    return records


def _message(output, port, expected):
    return TRANSLATORS[port](output, port, expected) if port in TRANSLATORS else {}


def _renamed(values, names):
    return {theirs: values[ours] for theirs, ours in names.items() if ours in values}


def _numbered(entries, first=1):
    return {str(number): entry for number, entry in enumerate(entries, first)}


def _fix(values):
    return _renamed({k.removeprefix("rejected_"): v for k, v in values.items()}, FIX_NAMES)


def _full_fix(output, port, expected):
    good = expected["success"] & 1
    values, time = output.timed("position") if good else output.timed("event", "failed_fix")
    speed = {"sog": values["speed"] * 3.6} if "speed" in values else {}
    return _fix(values) | speed | {"success": good + 2 * values["outdoors"], "fix_timestamp": time}


def _short_fix(output, port, expected):
    if expected["fix_timestamp"] == 0:
        fact = output.fact(port)
        return _fix(fact) | {"fix_timestamp": fact["time"]}
    values, time = output.timed("position")
    return _fix(values) | {"fix_timestamp": time}


def _status(output, port, expected):
    values = output.untimed("state")
    firmware, hardware = (list(map(int, values[k].split("."))) for k in ("firmware", "hardware"))
    return _renamed(values, STATUS_NAMES) | {
        "reset": sum(RESET_BITS[cause] for cause in values["reset_cause"].split("+")),
        "bat": values["battery"] * 1000,
        "chg": values["charging_voltage"] * 1000,
        "uptime": values["uptime_days"] * (24 if firmware[0] < 4 else 1),
        "version": "v" + values["firmware"],
        "ver_fw_major": firmware[0],
        "ver_fw_minor": firmware[1],
        "ver_hw_major": hardware[0],
        "ver_hw_minor": hardware[1],
        "ver_fw_type": FIRMWARE_TYPES[values["firmware_type"]],
        "ver_hw_type": HARDWARE_TYPES[values["hardware_type"]],
    }


def _neighbours(output, port, expected):
    wifi = port in (6, 10)
    fact = output.fact(port)
    message = {"N_wifi_res" if wifi else "N_BT_res": fact["found"]}
    if port == 11:
        message["t"] = fact["time"] / 1000
    entries = []
    for _ in range(fact["entries"]):
        values, time = output.timed("event", "wifi_seen" if wifi else "ble_seen")
        octets = [f"{int(octet, 16):x}" for octet in values["address"].split(":")]
        entry = {"rssi": values["rssi"], "mac": ":".join(octets[::-1] if wifi else octets)}
        if port == 11:
            assert time == message["t"], "an entry lacks the time of its scan"
        else:
            entry |= {"count": values["sightings"], "t": time}
        entries.append(entry)
    return message | _numbered(entries)


def _satellites(output, port, expected):
    if port == 5:
        event, names = "radio_satellites", {"cnr": "cn0"}
    else:
        event = "gnss_satellites"
        names = {"cn0": "cn0", "ele": "elevation", "azi": "azimuth", "con": "constellation"}
    values = output.untimed("event", event)
    entries = [_renamed(entry, {"id": "id", **names}) for entry in values["in_view"]]
    return _numbered(entries) | {"N_sat": values["found"], "N_reported": len(entries)}


def _radio_gnss_scan(output, port, expected):
    return {"nav_payload": output.untimed("event", "radio_gnss_scan")["nav_payload"]}


def _rf_scan(output, port, expected):
    values = output.untimed("event", "rf_scan")
    names = {"start": "start", "stop": "stop", "peak_count": "peaks", "max_rssi": "max_rssi"}
    labels = [key for key in expected if key.startswith("band_")]  # cosmetic
    bands = zip(labels, (_renamed(band, names) for band in values["bands"]), strict=True)
    return {"version": values["version"], "should_alert": values["alert"], **dict(bands)}


def _open_sky(output, port, expected):
    return _numbered(output.untimed("event", "open_sky")["samples"], 0)


def _fence(output, port, expected):
    values = output.untimed("measurement")
    result = FENCE_RESULTS.index(values["fence_result"])
    names = {"N": "fence_pulses", "voltage": "fence_voltage", "energy": "fence_energy"}
    left_out = dict.fromkeys(names, 0) if result else {}
    return {"success": result} | left_out | _renamed(values, names)


def _log_status(output, port, expected):
    values = output.fact(port) if output.has_fact(port) else output.untimed("state")
    return {"percentage": values["log_used"], "n_msg": values["log_records"]}


def _cardiac(output, port, expected):
    entries = []
    for _ in range(output.fact(port)["entries"]):
        values, time = output.timed("measurement")
        warmth = values.get("body_temperature")
        entry = _renamed(values, CARDIAC_NAMES) | {
            "cmdq_timestamp": time,
            "cmdq_rr_median": values["rr_median"] / 10,
            "cmdq_success": warmth is not None,
            "cmdq_temp": warmth or 0,
            "cmdq_raw_temp": 0 if warmth is None else (warmth + 18.09) / 0.0248,
        }
        entries.append(entry | ({"cmdq_hrv_raw": values["hrv"] ** 2} if "hrv" in values else {}))
    return _numbered(entries, 0)


def _clock(output, port, expected):
    return {"timestamp": output.fact(port)["device_time"] / 1000}


def _switch_change(output, port, expected):
    values = output.untimed("event", "switch")
    return {"activity": values["active"], "duration_ms": round(values["previous_duration"] * 1000)}


def _switch_status(output, port, expected):
    return _renamed(output.untimed("measurement"), SWITCH_NAMES)


def _air(output, port, expected):
    return _renamed(output.untimed("measurement"), AIR_NAMES) if expected else {}


def _diagnostics(output, port, expected):
    raw = bytes.fromhex(output.untimed("event", "diagnostics")["hex"])
    return {"len": len(raw), "msg": list(raw)}


def _text(output, port, expected):
    values = output.untimed("event", "text")
    raw = values["text"].encode()
    counters = {"seq": values["sequence"], "retry": output.fact(port)["retry"]}
    return {"len": len(raw) + 3, "msg_len": len(raw), "msg": list(raw), **counters}


def _items(output, port, expected):
    pairs = zip(output.fact(port)["items"], expected["items"], strict=True)
    return {"items": [{key: ours.get(key) for key in theirs} for ours, theirs in pairs]}


def _port_31(output, port, expected):
    if expected is None:  # the vendor's decoder does not know boot markers
        output.untimed("event", "boot")
        return None
    if "fix_time" in expected:
        values, time = output.timed("position")
        return _fix(values) | {"fix_time": time}
    return _renamed(output.fact(port), {"command": "command", "ok": "ok", "mac": "ble_address"})


TRANSLATORS = {
    1: _radio_gnss_scan,
    2: _full_fix,
    3: _items,
    4: _status,
    5: _satellites,
    6: _neighbours,
    7: _neighbours,
    8: _rf_scan,
    9: _satellites,
    10: _neighbours,
    11: _neighbours,
    12: _fence,
    13: _short_fix,
    14: _log_status,
    15: _cardiac,
    16: _short_fix,
    17: _open_sky,
    18: _clock,
    19: _switch_change,
    20: _switch_status,
    21: _air,
    27: _diagnostics,
    28: _text,
    30: _items,
    31: _port_31,
}
