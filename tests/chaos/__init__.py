"""Real servers under load, while versions change, replicas restart and clients misbehave."""
