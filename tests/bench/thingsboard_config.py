"""ThingsBoard's packaged settings, changed so that nothing but its own code holds it back."""

import json

from tests.bench.workload import DEVICES

CONNECTOR = "sensors"


def general(packaged, upstream_port, for_burst):
    config = json.loads((packaged / "tb_gateway.json").read_text())
    platform = config["thingsboard"]
    platform |= {key: "0:0," for key in platform if key.lower().endswith("ratelimits")}
    platform |= {
        "host": "127.0.0.1",
        "port": upstream_port,
        "remoteConfiguration": False,
        "statistics": {"enable": False},
        "reportStrategy": {"type": "ON_RECEIVED"},
        "maxPayloadSizeBytes": 65536,
        # A pause fills its batches, which helps a burst and hurts latency. With several seconds
        # it sits idle for part of the burst.
        "minPackSendDelayMS": 1000 if for_burst else 10,
    }
    config["storage"] |= {
        "type": "sqlite",
        "data_file_path": "./data/",
        "max_read_records_count": 10000,
        "writing_batch_size": 1000,
    }
    config["connectors"] = [{"type": "mqtt", "name": CONNECTOR, "configuration": "mqtt.json"}]
    return config


def logs(packaged):
    config = json.loads((packaged / "logs.json").read_text())
    for logger in config["loggers"].values():
        logger["level"] = "ERROR"
    return config


def connector(packaged, broker_port):
    broker = json.loads((packaged / "mqtt.json").read_text())["broker"]
    session = {"cleanSession": False, "cleanStart": False, "sessionExpiryInterval": 86400}
    converter = {
        "type": "json",
        "deviceInfo": {
            "deviceNameExpressionSource": "topic",
            "deviceNameExpression": "(?<=devices/)[^/]+",
            "deviceProfileExpressionSource": "constant",
            "deviceProfileExpression": "default",
        },
        "attributes": [],
        "timeseries": ["*"],
    }
    return {
        "id": CONNECTOR,
        "name": CONNECTOR,
        "logLevel": "ERROR",
        "broker": broker | session | {"host": "127.0.0.1", "port": broker_port},
        "mapping": [
            {"topicFilter": "devices/+/telemetry", "subscriptionQos": 1, "converter": converter}
        ],
    }


def known_devices():
    """Registering them one by one would take the gateway a minute."""
    entry = {
        "connectorId": CONNECTOR,
        "connectorName": CONNECTOR,
        "deviceType": "default",
        "disconnected": False,
        "renaming": None,
    }
    return dict.fromkeys(DEVICES, entry)
