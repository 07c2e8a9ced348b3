"""The MQTT bridge: messages to reports, changes to messages, and discovery for Home Assistant."""
