"""The routes about health and mutes."""

import json

from tests.http.helpers import events, fuse, split
from tests.support import drain


def test_a_mute_is_listed_and_streamed_until_it_ends(api, config):
    fuse(config, split("a", 0.6))
    assert api.get("/v1/health").json() == {"unhealthy": [], "matches": 0}
    assert api.post("/v1/mute?source=radar&for=1h").status_code == 202
    assert api.post("/v1/mute?source=camera&entity=b").json() == {"applied": False}
    drain(config)
    assert api.get("/v1/entities/a").json()["decision"] == "bus"
    assert api.get("/v1/health?limit=1").json()["matches"] == 2
    assert len(api.get(f"/v1/health?per_source={2**63}").json()["unhealthy"]) == 2
    (muted,) = api.get("/v1/health?entity=a").json()["unhealthy"]
    assert (muted["source"], muted["entity"], muted["state"]) == ("radar", None, "muted")
    api.post("/v1/unmute?source=radar")
    drain(config)
    with api.stream("GET", "/v1/health/events?after=start&entity=a") as response:
        stream = events(response)
        assert json.loads(next(stream)["data"]) == muted
        assert json.loads(next(stream)["data"])["state"] == "ok"


def test_a_wrong_mute_names_its_parameter(api, config):
    drain(config)
    for query, name in [("", "source"), ("source=a&for=0", "for"), ("source=a&entity=", "entity")]:
        response = api.post(f"/v1/mute?{query}")
        assert response.status_code == 400
        assert response.json()["detail"].startswith(f"{name}: ")
    assert api.post("/v1/reports", json={"mute": {"source": "radar"}}).status_code == 422
