"""Who may deliver and who may read. The store is asked each time, so a revocation holds at once."""

from msgspec.structs import replace

from waystation.config.receiver import ReceiverConfig
from waystation.store.receiver import ReceiverStore
from waystation.store.tokens import Grant


def admit(store: ReceiverStore, config: ReceiverConfig, role: str, digest: str) -> Grant | None:
    """What the token with this digest allows, if anything."""
    stored, configured = store.tokens.get(digest), config.tokens.get(digest)
    grant = configured or (None if stored is None or stored.from_config else stored)
    if grant is None or grant.role != role or (stored and stored.revoked_at is not None):
        return None
    return with_limits(config, grant)


def with_limits(config: ReceiverConfig, grant: Grant) -> Grant:
    """The config's come before the token's own."""
    limits = config.grants.get((grant.role, grant.name), grant)
    return replace(grant, site=limits.site or grant.site, devices=limits.devices or grant.devices)


def admit_gateway(store: ReceiverStore, config: ReceiverConfig, name: str) -> Grant | None:
    """For paths that carry no token. Of several tokens, the newest counts."""
    stored = store.tokens.named("gateway", name)
    made = [each for each in stored.values() if not each.from_config and each.revoked_at is None]
    if made:
        return with_limits(config, max(made, key=lambda grant: grant.made_at or 0))
    if all(each.revoked_at is None for each in stored.values()):
        return config.grants.get(("gateway", name))
    config.read_token("gateway", name)  # only a new token in its file lets it in again
    digests = (digest for digest, grant in config.tokens.items() if grant.name == name)
    return next(filter(None, (admit(store, config, "gateway", each) for each in digests)), None)
