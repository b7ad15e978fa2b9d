"""Who may deliver and who may read. The store is asked each time, so a revocation holds at once."""

from msgspec.structs import replace

from waystation.config.receiver import ReceiverConfig
from waystation.store.receiver import ReceiverStore
from waystation.store.tokens import Grant


def admit(store: ReceiverStore, config: ReceiverConfig, role: str, digest: str) -> Grant | None:
    """What the token with this digest allows, if anything."""
    stored, configured = store.tokens.get(digest), config.tokens.get(digest)
    grant = configured or stored
    if grant is None or grant.role != role or (stored and stored.revoked_at is not None):
        return None
    return with_limits(config, grant)


def with_limits(config: ReceiverConfig, grant: Grant) -> Grant:
    """The config's come before the token's own."""
    limits = config.grants.get((grant.role, grant.name), grant)
    return replace(grant, site=limits.site or grant.site, devices=limits.devices or grant.devices)


def admit_gateway(store: ReceiverStore, config: ReceiverConfig, name: str) -> Grant | None:
    """For paths that carry no token. Of several tokens, the newest counts."""
    tokens = tokens_of(store, config, "gateway", name)
    if not tokens:
        return config.grants.get(("gateway", name))
    grants = filter(None, (admit(store, config, "gateway", digest) for digest in tokens))
    return max(grants, key=lambda grant: grant.made_at or 0, default=None)


def tokens_of(
    store: ReceiverStore, config: ReceiverConfig, role: str, name: str
) -> dict[str, Grant]:
    configured = {d: g for d, g in config.tokens.items() if (g.role, g.name) == (role, name)}
    return configured | store.tokens.named(role, name)
