"""Which of the receiver's devices a gateway means."""

from waystation.identity import is_named
from waystation.model import Device
from waystation.store.receiver import Claimant, ReceiverStore


def identify(store: ReceiverStore, sender: int, site: str, theirs: Device) -> Claimant:
    """Two gateways mean one device when they share a hardware id, or a name within a site."""
    devices = store.devices
    known = store.claimant(sender, theirs.uid)
    if known is not None and (known.name, known.hardware) == (theirs.name, theirs.hardware):
        return known
    site_name = f"name:{len(site)}:{site}/{theirs.name}"
    gained = [each for each in theirs.hardware if known is None or each not in known.hardware]
    device = _owner(store, sender, gained)
    if device is None and known is not None:
        device = devices.get(known.device)
    if device is None:
        device = devices.find([site_name])
        # If the gateway has passed the name on, it knows these to be two devices.
        if device is None or any(each.sender == sender for each in store.claimants_of(device.id)):
            device = devices.create(theirs.uid, theirs.name, theirs.hardware, site)

    claimant = store.save_claimant(sender, theirs, device.id)
    if known is not None and known.device != device.id and not store.claimants_of(known.device):
        store.corrections.merge(known.device, device.id)
    for adopted in filter(None, (devices.find([each]) for each in gained)):
        if adopted.id != device.id and not is_named(adopted):  # the gateway moves its records
            store.corrections.carry_over(adopted.id, device.id)
    claimed = [each for other in store.claimants_of(device.id) for each in other.hardware]
    devices.unbind(device, set(device.hardware) - set(claimed))
    devices.bind(device, [site_name, *gained])
    renamed = known is not None and known.name != theirs.name
    takes_name = (renamed or not is_named(device)) and is_named(theirs)
    devices.describe(device, theirs.name if takes_name else device.name, (*dict.fromkeys(claimed),))
    return claimant


def _owner(store: ReceiverStore, sender: int, hardware: list[str]) -> Device | None:
    """The device with one of these ids, unless this gateway has moved the id away from it."""
    for identity in hardware:
        if (device := store.devices.find([identity])) and not any(
            each.sender == sender and identity in each.hardware
            for each in store.claimants_of(device.id)
        ):
            return device
    return None
