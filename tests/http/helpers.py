import re
from functools import cache

from jsonschema import Draft202012Validator

from tests.support import drain
from workers import Client
from workers.http.openapi import describe

TOKEN = "0123456789abcdef-s3cret"


def report(entity="track-7", source="radar", **mass):
    return {"entity": entity, "source": source, "mass": mass or {"car": 0.8}}


def fuse(config, reports):
    with Client(config=config) as client:
        assert not client.publish_many(reports).refused
    drain(config)


def split(entity, share):
    """Two sources that disagree more as `share` rises."""
    return [report(entity, "radar", car=0.95), report(entity, "camera", bus=share)]


def operation_of(request):
    path = request.url.raw_path.decode().partition("?")[0]
    for template, operations in describe()["paths"].items():
        if re.fullmatch(template.replace("{entity}", ".+"), path):
            return operations.get(request.method.lower())
    return None


@cache
def _validator(reference):
    return Draft202012Validator({"$ref": reference, "components": describe()["components"]})


def check_against_description(response):
    if operation := operation_of(response.request):
        media_type = response.headers["content-type"].partition(";")[0]
        schema = operation["responses"][str(response.status_code)]["content"][media_type]["schema"]
        if media_type == "application/json":
            response.read()
            _validator(schema["$ref"]).validate(response.json())


def events(response):
    """Each server-sent event that has data, with the id that a browser would then hold."""
    fields = {}
    for line in response.iter_lines():
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        else:
            if "data" in fields:
                yield fields
            fields = {"id": fields.get("id")}
