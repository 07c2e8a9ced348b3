"""The MQTT bridge: inbound.py makes reports of messages, and outbound.py messages of changes."""
