"""Which of the receiver's devices a gateway means."""

from waystation.model import Device
from waystation.store.receiver import Claimant, ReceiverStore


def identify(store: ReceiverStore, sender: int, site: str, theirs: Device) -> Claimant:
    """Two gateways mean one device when they share a hardware id, or a name within a site."""
    devices = store.devices
    site_name = f"name:{len(site)}:{site}/{theirs.name}"
    known = store.claimant(sender, theirs.uid)
    device = devices.get(known.device) if known else devices.find(theirs.hardware)
    if device is None:
        device = devices.find([site_name])
        # The gateway has passed the name on, and knows these to be two devices.
        if device is None or store.is_claimed(device.id, sender):
            device = devices.create(theirs.uid, theirs.name, theirs.hardware, site)

    renamed = known is not None and known.name != theirs.name
    takes_name = (renamed or not _is_named(device)) and _is_named(theirs)
    hardware = tuple(dict.fromkeys(device.hardware + theirs.hardware))
    if known is None or renamed or hardware != device.hardware:
        devices.bind(device, [site_name, *(i for i in theirs.hardware if not devices.find([i]))])
        devices.describe(device, theirs.name if takes_name else device.name, hardware)
        return store.save_claimant(sender, theirs.uid, theirs.name, device.id)
    return known


def _is_named(device: Device) -> bool:
    """An adopted sender goes by its hardware id until someone names it."""
    return not any(each.endswith(f":{device.name}") for each in device.hardware)
