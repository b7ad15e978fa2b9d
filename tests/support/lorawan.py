"""What LoRaWAN radios and The Things Stack send, made without the product's code."""

import base64
import json
import struct

from cryptography.hazmat.primitives.ciphers import Cipher, modes
from cryptography.hazmat.primitives.ciphers.algorithms import AES
from cryptography.hazmat.primitives.cmac import CMAC
from hypothesis import strategies as st

DEV_ADDR, NETWORK_KEY, APP_KEY = "01020304", "11" * 16, "22" * 16


def keys(folder, name="probe", dev_addr=DEV_ADDR, network_key=NETWORK_KEY, app_key=APP_KEY):
    """The lines for a device's table."""
    (folder / f"{name}.nwk").write_text(network_key)
    (folder / f"{name}.app").write_text(app_key)
    files = f'nwk_s_key_file = "{name}.nwk"\napp_s_key_file = "{name}.app"\n'
    return f'dev_addr = "{dev_addr}"\n{files}'


def frame(counter, payload, port=1, control=0, network_key=NETWORK_KEY):
    address = bytes.fromhex(DEV_ADDR)[::-1]
    nonce = bytes(5) + address + struct.pack("<I", counter) + b"\0"
    cipher = Cipher(AES(bytes.fromhex(APP_KEY)), modes.CTR(b"\x01" + nonce + b"\x01"))
    header = b"\x40" + address + struct.pack("<BHB", control, counter % 2**16, port)
    signed = header + cipher.encryptor().update(payload)
    mic = CMAC(AES(bytes.fromhex(network_key)))
    mic.update(b"\x49" + nonce + bytes([len(signed)]) + signed)
    return signed + mic.finalize()[:4]


def push(*frames, radio=1, **changes):
    facts = {"stat": 1, "freq": 868.1, "datr": "SF7BW125", "rssi": -90 - radio, "lsnr": 7.5}
    packets = [facts | {"data": base64.b64encode(each).decode()} | changes for each in frames]
    return b"\x02\x12\x34\x00" + radio.to_bytes(8) + json.dumps({"rxpk": packets}).encode()


def tts_uplink(dev_eui, port, payload, counter=1, time=None, **changes):
    ids = {"device_id": "probe", "dev_addr": DEV_ADDR} | ({"dev_eui": dev_eui} if dev_eui else {})
    uplink = {"f_cnt": counter, "f_port": port, "frm_payload": base64.b64encode(payload).decode()}
    message = {"end_device_ids": ids, "uplink_message": uplink | {"received_at": time} | changes}
    return json.dumps(message).encode()


@st.composite
def damaged(draw, sound):
    start = draw(st.integers(0, len(sound)))
    end = start + draw(st.sampled_from([0, 1, 4, len(sound)]))
    return sound[:start] + draw(st.binary(max_size=4) | st.just(b"9" * 30)) + sound[end:]
