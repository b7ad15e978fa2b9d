"""Evidence that nothing acknowledged is lost or doubled: simulation, real kills, and a soak."""
