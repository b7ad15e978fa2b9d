"""aiomqtt on the bridge's loop, with memory for a socket. Only that loop may call it.

aiomqtt's own `publish` hides the reason code, ignores the broker's limits, and takes time in
proportion to the messages in flight. So messages go straight to the paho client inside it.
"""

import asyncio
import io
import logging
from collections import deque
from collections.abc import Callable
from typing import Any, Final, NoReturn, cast

import aiomqtt
from msgspec import Struct
from paho.mqtt.enums import MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from waystation.errors import BusyError, LinkError, RefusedError
from waystation.transports.asyncio_bridge import Mailbox
from waystation.transports.mqtt.broker import Broker

FAILED: Final = 0x80  # and every code above it
TOO_LARGE: Final = 0x95
RATE_TOO_HIGH: Final = 0x96
OVER_QUOTA: Final = 0x97
BAD_PAYLOAD: Final = 0x99
MAX_IN_FLIGHT: Final = 1000

_IN_FLIGHT_BEFORE_5: Final = 100
_MAX_INCOMING_PACKET: Final = 256 * 1024
_MAX_UNREAD_MESSAGES: Final = 16
_PUBLISH_OVERHEAD: Final = 10  # the fixed header, topic length, packet id and property length
_BAD_LOGIN: Final = (0x86, 0x87)
_FIXES: Final = {
    0x84: 'if it knows only MQTT 3.1.1, see the key "protocol"',
    0x85: "set a client_id that it accepts",
    0x86: "check the credentials",
    0x87: "check the credentials",
    0x8A: "ask its operator",
    0x9A: "set retain = false",
    0x9B: "it must allow QoS 1",
}
_UNHEARD: Final = logging.Logger(__name__, logging.CRITICAL)


class Message(Struct, gc=False):
    topic: str
    payload: bytes
    retain: bool = False
    # The server may never answer it, so it must not hold a place among those in flight.
    may_go_unanswered: bool = False
    code: int | None = None  # the broker's answer, once there is one

    @property
    def is_refused(self) -> bool:
        return self.code is not None and self.code >= FAILED


class _Wire:
    """Stands in for paho's socket. It gathers packets, as waking trio for each would be slow."""

    def __init__(self, output: Mailbox[bytes]) -> None:
        self.incoming = io.BytesIO()
        self._outgoing = bytearray()
        self._output = output
        self._loop = asyncio.get_running_loop()

    def recv(self, size: int) -> bytes:
        if size > _MAX_INCOMING_PACKET:
            raise ConnectionAbortedError
        if data := self.incoming.read(size):
            return data
        raise BlockingIOError

    def send(self, data: bytes) -> int:
        is_first = not self._outgoing
        self._outgoing += data
        if is_first:
            self._loop.call_soon_threadsafe(self._flush)  # aiomqtt connects from a thread
        return len(data)

    def _flush(self) -> None:
        self._output.put(bytes(self._outgoing))
        self._outgoing.clear()

    def setblocking(self, flag: bool) -> None:
        pass

    def close(self) -> None:
        pass


class Client(aiomqtt.Client):
    """One clean session. Its coroutines, `serve` and `request` aside, finish without waiting."""

    def __init__(
        self, broker: Broker, will: Message | None, keep_alive: int, output: Mailbox[bytes]
    ) -> None:
        is_old = broker.protocol == "3.1.1"
        super().__init__(
            broker.endpoint.host,
            broker.endpoint.port,
            username=broker.username,
            password=broker.password,
            logger=_UNHEARD,
            identifier=broker.client_id,
            protocol=aiomqtt.ProtocolVersion.V311 if is_old else aiomqtt.ProtocolVersion.V5,
            will=None if will is None else aiomqtt.Will(will.topic, will.payload, 1, will.retain),
            timeout=float("inf"),
            keepalive=keep_alive,
            max_queued_incoming_messages=_MAX_UNREAD_MESSAGES,
            max_inflight_messages=0,
        )
        self.window = _IN_FLIGHT_BEFORE_5 if is_old else MAX_IN_FLIGHT
        self._endpoint = broker.endpoint
        self._max_packet = 1 << 28
        self._fault: LinkError | None = None
        self._waiting: deque[Message] = deque()  # bounded by the forwarder's window of pages
        self._sent: dict[int, Message] = {}  # by packet id
        self._in_flight = 0
        self._wire = _Wire(output)
        self._paho = cast(Any, self._client)
        self._paho.disable_logger()
        self._paho.on_socket_open = self._paho.on_socket_close = self._paho.on_publish = None
        self._paho.on_socket_register_write = self._paho.on_socket_unregister_write = None
        self._paho._create_socket = lambda: self._wire
        self._paho._handle_pubackcomp = self._on_answer

    async def serve(self, connected: Callable[[], None]) -> NoReturn:
        async with self:
            try:
                connected()
                while self._paho.loop_misc() == MQTTErrorCode.MQTT_ERR_SUCCESS:
                    await asyncio.sleep(self._keepalive / 8)
            finally:
                # Leaving without a goodbye has the broker publish our will.
                self._disconnected.set_result(None)
        raise LinkError(f"{self._endpoint} does not answer")

    async def feed(self, data: bytes) -> None:
        """Take what the broker sent, and raise if that ends the session."""
        incoming = self._wire.incoming = io.BytesIO(data)
        understood = True
        try:
            while understood and incoming.tell() < len(data):
                understood = self._paho.loop_read() == MQTTErrorCode.MQTT_ERR_SUCCESS
        except Exception:  # paho has no one exception for a malformed packet
            understood = False
        if self._fault or not understood:
            raise self._fault or LinkError(f"{self._endpoint} does not speak MQTT")
        self._fill_window()

    async def enqueue(self, messages: list[Message], ahead: bool) -> None:
        if ahead:
            self._waiting.extendleft(reversed(messages))
        else:
            self._waiting += messages
        self._fill_window()

    async def request(self, question: Message, answer_topic: str) -> bytes | None:
        """The answer, which may never come, or None once the session is over."""
        try:
            await self.subscribe(answer_topic)
            await self.enqueue([question], ahead=True)
            async for message in self.messages:
                if message.topic.matches(answer_topic):
                    return message.payload
        except aiomqtt.MqttError:
            pass
        return None

    def _fill_window(self) -> None:
        while self._waiting and self._in_flight < self.window:
            message = self._waiting.popleft()
            size = _PUBLISH_OVERHEAD + len(message.topic.encode()) + len(message.payload)
            if size > self._max_packet:
                message.code = TOO_LARGE
                continue
            receipt = self._paho.publish(message.topic, message.payload, 1, message.retain)
            if receipt.rc != MQTTErrorCode.MQTT_ERR_SUCCESS:
                raise self._fault or LinkError(f"{self._endpoint} leaves messages unanswered")
            self._sent[receipt.mid] = message
            self._in_flight += not message.may_go_unanswered

    def _on_answer(self, _: str) -> MQTTErrorCode:
        """paho's own reading of a PUBACK is slow, and fails on Mosquitto's code for too large."""
        packet = self._paho._in_packet["packet"]
        packet_id = packet[0] << 8 | packet[1]
        if (message := self._sent.pop(packet_id, None)) is not None:
            self._paho._do_on_publish(packet_id, None, None)
            self._in_flight -= not message.may_go_unanswered
            message.code = packet[2] if len(packet) > 2 else 0
        return MQTTErrorCode.MQTT_ERR_SUCCESS

    def _on_connect(
        self, client: Any, data: Any, flags: Any, reason_code: ReasonCode, properties: Any = None
    ) -> None:
        if reason_code.is_failure:
            self._fault = self._explain("refused us", reason_code)
        elif getattr(properties, "MaximumQoS", 1) == 0:
            self._fault = RefusedError(
                f"{self._endpoint} acknowledges nothing: it must allow QoS 1"
            )
        else:
            self.window = min(self.window, getattr(properties, "ReceiveMaximum", self.window))
            self._max_packet = getattr(properties, "MaximumPacketSize", self._max_packet)
            self._keepalive = getattr(properties, "ServerKeepAlive", 0) or self._keepalive
            self._paho._keepalive = self._keepalive
            super()._on_connect(client, data, flags, reason_code, properties)

    def _on_disconnect(
        self, client: Any, data: Any, flags: Any, reason_code: ReasonCode, properties: Any = None
    ) -> None:
        if flags.is_disconnect_packet_from_server:
            self._fault = self._explain("ended the session", reason_code)

    def _explain(self, deed: str, reason: ReasonCode) -> LinkError:
        text = f"{self._endpoint} {deed} ({reason})"
        if reason.value in _FIXES:
            is_login = reason.value in _BAD_LOGIN
            return RefusedError(
                f"{text}: {_FIXES[reason.value]}", "credentials" if is_login else None
            )
        return (
            BusyError(text, 1) if reason.value in (RATE_TOO_HIGH, OVER_QUOTA) else LinkError(text)
        )
