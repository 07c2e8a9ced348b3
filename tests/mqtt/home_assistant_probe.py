"""Run by Home Assistant's own Python: its core and its MQTT integration, and nothing else.

Arguments: a folder and the broker's port. Prints all states as a line of JSON when any changes.
"""

import asyncio
import json
import logging
import sys

from homeassistant import bootstrap, config_entries, core, loader
from homeassistant.helpers import entity_registry


async def main(folder, port):
    hass = core.HomeAssistant(folder)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    # The integration needs these only for its dialogs, and they would open a port.
    for name in ("http", "file_upload"):
        hass.config.components.add(name)

    @core.callback
    def report(_event):
        states = {s.entity_id: {"state": s.state, **s.attributes} for s in hass.states.async_all()}
        registered = len(entity_registry.async_get(hass).entities)
        print(json.dumps({"states": states, "registered": registered}), flush=True)

    for event in ("state_changed", "entity_registry_updated"):
        hass.bus.async_listen(event, report)
    entry = config_entries.ConfigEntry(
        domain="mqtt",
        title="test",
        data={"broker": "127.0.0.1", "port": port, "protocol": "5"},
        options={},
        version=2,
        minor_version=1,
        source="user",
        unique_id=None,
        discovery_keys={},
        subentries_data=None,
    )
    await hass.config_entries.async_add(entry)
    await hass.async_start()
    await asyncio.Event().wait()


logging.basicConfig(level=logging.WARNING)
asyncio.run(main(sys.argv[1], int(sys.argv[2])))
