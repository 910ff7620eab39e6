"""Real servers, fresh hosts and faulty networks, all on loopback."""
