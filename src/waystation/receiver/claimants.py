"""Which of the receiver's devices a gateway means."""

from waystation.identity import default_uid, is_named
from waystation.model import Device
from waystation.store.claims import Claimant
from waystation.store.receiver import ReceiverStore


def placeholder(uid: str) -> Device:
    """For a device of which a satellite message has told only the uid."""
    return Device(0, uid, f"unnamed-{uid}")


def is_placeholder(device: Device) -> bool:
    return device.name == placeholder(device.uid).name and not device.hardware


def is_undescribed(claimant: Claimant, uid: str) -> bool:
    return claimant.name == placeholder(uid).name


def site_name(site: str, name: str) -> str:
    """The identity by which a site's gateways share a device."""
    return f"name:{len(site)}:{site}/{name}"


def identify(store: ReceiverStore, sender: int, site: str, theirs: Device) -> Claimant:
    """Two gateways mean one device when they share a hardware id, or a name within a site."""
    devices = store.devices
    known = store.claimant(sender, theirs.uid)
    if is_placeholder(theirs):
        if known is not None:
            return known
        ours = devices.with_uid(theirs.uid) or devices.create(theirs.uid, theirs.name, (), site)
        return store.save_claimant(sender, theirs, ours.id)
    if known is not None and (known.name, known.hardware) == (theirs.name, theirs.hardware):
        return known
    # A sketch names no store, so those of a rebuilt gateway were filed under its old one.
    known = known or store.inherit_claimant(sender, placeholder(theirs.uid))
    sketched = _sketched(store, site, theirs, known)
    if known is not None and is_undescribed(known, theirs.uid):
        known = None
    by_name = site_name(site, theirs.name)
    gained = [each for each in theirs.hardware if known is None or each not in known.hardware]
    device = _owner(store, sender, gained)
    if device is None and known is not None:
        device = devices.get(known.device)
    if device is None:
        device = devices.find([by_name])
        # If the gateway has passed the name on, it knows these to be two devices.
        if device is None or any(each.sender == sender for each in store.claimants_of(device.id)):
            device = sketched or devices.create(theirs.uid, theirs.name, theirs.hardware, site)

    claimant = store.save_claimant(sender, theirs, device.id)
    if sketched is not None and sketched.id != device.id and is_placeholder(sketched):
        for other in store.claimants_of(sketched.id):
            store.save_claimant(other.sender, sketched, device.id)
        store.corrections.merge(sketched.id, device.id)
    if known is not None and known.device != device.id and not store.claimants_of(known.device):
        store.corrections.merge(known.device, device.id)
    for adopted in filter(None, (devices.find([each]) for each in gained)):
        if adopted.id != device.id and not is_named(adopted):  # the gateway moves its records
            store.corrections.carry_over(adopted.id, device.id)
    claimed = [each for other in store.claimants_of(device.id) for each in other.hardware]
    devices.unbind(device, set(device.hardware) - set(claimed))
    devices.bind(device, [by_name, *gained])
    renamed = known is not None and known.name != theirs.name and device.site == site
    takes_name = is_placeholder(device) or ((renamed or not is_named(device)) and is_named(theirs))
    devices.describe(device, theirs.name if takes_name else device.name, (*dict.fromkeys(claimed),))
    if takes_name and is_named(theirs):  # any site may overhear it, but its own names it
        devices.move(device, site)
    return claimant


def _sketched(
    store: ReceiverStore, site: str, theirs: Device, known: Claimant | None
) -> Device | None:
    """The device that holds what came by satellite under this uid, before anyone described it."""
    if known is not None:
        return store.devices.get(known.device) if is_undescribed(known, theirs.uid) else None
    # Any gateway can state any uid, so another's sketches go only to one that derives it.
    if theirs.uid != default_uid(site, theirs.name, theirs.hardware):
        return None
    device = store.devices.with_uid(theirs.uid)
    return device if device and is_placeholder(device) and store.claimants_of(device.id) else None


def _owner(store: ReceiverStore, sender: int, hardware: list[str]) -> Device | None:
    """The device with one of these ids, unless this gateway has moved the id away from it."""
    for identity in hardware:
        if (device := store.devices.find([identity])) and not any(
            each.sender == sender and identity in each.hardware
            for each in store.claimants_of(device.id)
        ):
            return device
    return None
