"""Mosquitto with a password file, and a subscriber that keeps all that it hears."""

import json
import subprocess
import threading
from datetime import datetime

from paho.mqtt import client as paho

from tests.support.broker import Mosquitto, program
from tests.support.targets import Reading, Target
from waystation.times import from_datetime

PASSWORD = "correct horse"


class Server(Target):
    poison = {"n": "x" * 5000}  # noqa: RUF012

    def __init__(self, folder, *, refuses_old=False, conf="message_size_limit 4096"):
        super().__init__(folder, refuses_old=refuses_old)
        passwords = folder / "mosquitto.passwords"
        passwords.write_text(f"ridge-1:{PASSWORD}\nwatcher:{PASSWORD}\n")
        passwords.chmod(0o600)
        subprocess.run([program("mosquitto_passwd"), "-U", passwords], check=True)
        self.broker = Mosquitto(folder, f"allow_anonymous false\npassword_file {passwords}\n{conf}")
        self.port = self.broker.port
        self._watchers = []

    def settings(self, port=None, *, authorised=True, name="hq"):
        (self.folder / f"{name}.password").write_text(PASSWORD if authorised else "wrong")
        return (
            f'[upstreams.{name}]\ntype = "mqtt"\nurl = "mqtt://127.0.0.1:{port or self.port}"\n'
            f'username = "ridge-1"\npassword_file = "{name}.password"\n'
        )

    def watch(self):
        """A list that grows with the messages of a new subscriber, retained ones first."""
        heard, subscribed = [], threading.Event()
        client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        client.username_pw_set("watcher", PASSWORD)
        client.on_connect = lambda *_: client.subscribe("#")
        client.on_subscribe = lambda *_: subscribed.set()
        client.on_message = lambda _, __, message: heard.append((message.topic, message.payload))
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        self._watchers.append(client)
        assert subscribed.wait(30)
        return heard

    def bodies(self, part="/records/"):
        return [json.loads(payload) for topic, payload in self.heard[:] if part in topic]

    def readings(self):
        latest = {each["key"]: each for each in sorted(self.bodies(), key=lambda r: r["revision"])}
        return [
            Reading(each["device"], _ms(each["time"]), _ms(each["ingested_at"]), each["values"])
            for each in latest.values()
            if each["valid"]
        ]

    def __enter__(self):
        self.broker.start()
        self.heard = self.watch()
        return self

    def __exit__(self, *_):
        for client in self._watchers:
            client.disconnect()
            client.loop_stop()
        self.broker.stop()


def _ms(text):
    return from_datetime(datetime.fromisoformat(text))
