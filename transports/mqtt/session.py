"""The opening and closing of an MQTT session: paho, with its socket taken away."""

import io
from typing import Any, Final

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from waystation.errors import LinkError, RefusedError
from waystation.transports.mqtt.broker import Broker

KEEP_ALIVE: Final = 60
# Messages in flight. The rate cannot exceed this many per commit.
RECEIVE_MAXIMUM: Final = 4096
_NEVER_EXPIRE: Final = 0xFFFFFFFF
_UNSUPPORTED_VERSION: Final = 0x84
_BAD_CREDENTIALS: Final = (0x86, 0x87)


class OldBrokerError(LinkError):
    pass


class _Pipe:
    """Stands in for paho's socket, so that trio does all I/O and can cancel it."""

    def __init__(self) -> None:
        self.incoming = io.BytesIO()
        self.outgoing = bytearray()

    def recv(self, size: int) -> bytes:
        return self.incoming.read(size)

    def send(self, data: bytes) -> int:
        self.outgoing += data
        return len(data)

    def setblocking(self, flag: bool) -> None:
        pass

    def close(self) -> None:
        pass


class Session:
    def __init__(self, broker: Broker, version_5: bool, persistent: bool) -> None:
        self._qos = int(persistent)
        self.resumed: bool | None = None  # once connected: whether the broker remembered us
        self.granted_qos: int | None = None  # once subscribed
        self._pipe = _Pipe()
        self._client = client = paho.Client(
            CallbackAPIVersion.VERSION2,
            broker.client_id,
            clean_session=None if version_5 else not persistent,
            protocol=MQTTProtocolVersion.MQTTv5 if version_5 else MQTTProtocolVersion.MQTTv311,
            reconnect_on_failure=False,
        )
        client._create_socket = lambda: self._pipe  # type: ignore[method-assign,assignment,return-value]
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_disconnect = self._on_disconnect
        if broker.username is not None:
            client.username_pw_set(broker.username, broker.password)
        options: dict[str, Any] = {}
        if version_5:
            properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            properties.SessionExpiryInterval = _NEVER_EXPIRE if persistent else 0
            properties.ReceiveMaximum = RECEIVE_MAXIMUM
            options = {"clean_start": not persistent, "properties": properties}
        client.connect(broker.endpoint.host, broker.endpoint.port, KEEP_ALIVE, **options)
        self.keep_alive = KEEP_ALIVE

    def subscribe(self, topic: str) -> None:
        self._client.subscribe(topic, qos=self._qos)

    def unsubscribe(self, topic: str) -> None:
        self._client.unsubscribe(topic)

    def disconnect(self) -> None:
        self._client.on_disconnect = None
        self._client.disconnect()

    def take_output(self) -> bytes:
        output = bytes(self._pipe.outgoing)
        self._pipe.outgoing.clear()
        return output

    def feed(self, packet: bytes) -> None:
        """Take one whole packet, or raise `LinkError` if it ends the session."""
        self._pipe.incoming = io.BytesIO(packet)
        try:
            understood = self._client.loop_read() == MQTTErrorCode.MQTT_ERR_SUCCESS
        except LinkError:
            raise
        except Exception:  # paho has no one exception for a malformed packet
            understood = False
        if not understood:
            raise LinkError("the other side does not speak MQTT")

    def _on_connect(
        self, _: object, __: object, flags: paho.ConnectFlags, reason: ReasonCode, extra: object
    ) -> None:
        if reason.value == _UNSUPPORTED_VERSION:
            raise OldBrokerError("the broker does not know this version of MQTT")
        if reason.value in _BAD_CREDENTIALS:
            raise RefusedError(
                f"the broker refused us ({reason}): check username and password", "credentials"
            )
        if reason.is_failure:
            raise LinkError(f"the broker refused us ({reason})")
        self.resumed = flags.session_present
        self.keep_alive = getattr(extra, "ServerKeepAlive", 0) or KEEP_ALIVE

    def _on_subscribe(
        self, _: object, __: object, ___: int, reasons: list[ReasonCode], ____: object
    ) -> None:
        if any(reason.is_failure for reason in reasons):
            raise RefusedError("the broker refused the subscription: check its access list")
        self.granted_qos = reasons[0].value

    def _on_disconnect(
        self, _: object, __: object, ___: object, reason: ReasonCode, ____: object
    ) -> None:
        raise LinkError(f"the broker ended the session ({reason})")
