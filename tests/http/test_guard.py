"""Who may ask, and the command that starts the server."""

import json
import subprocess

import httpx
import pytest

from tests.http.helpers import TOKEN, report
from tests.support import cli, cli_process, wait_for
from workers.local.server import free_port


def test_other_sites_can_neither_post_nor_read(api, redis, keys):
    for headers in [
        {"origin": "https://other.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
        {"host": "rebound.example", "sec-fetch-site": "same-origin"},
        {"host": "127.0.0.1.rebound.example:80"},
    ]:
        assert api.post("/v1/reports", json=report(), headers=headers).status_code == 403
        for path in ("/v1/status", "/v1/changes"):
            assert api.get(path, headers=headers).status_code == 403
    assert api.get("/%76%31/status", headers={"origin": "null"}).status_code == 404
    assert not redis.exists(keys.evidence)


def test_our_own_page_and_links_to_it_pass(api):
    own = str(api.base_url).rstrip("/")
    for headers in [{"origin": own}, {"sec-fetch-site": "same-origin"}, {"host": "[::1]:80"}]:
        assert api.post("/v1/reports", json=report(), headers=headers).status_code == 202
    page = api.get("/", headers={"sec-fetch-site": "cross-site", "host": "localhost"})
    assert page.status_code == 200
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert api.get("/static/%2e%2e/app.py").status_code == 404


def test_with_a_token_all_data_needs_it_and_any_host_will_do(serve, config):
    api = serve(config, token=TOKEN)
    wait_for(lambda: api.get("/readyz").status_code == 200)
    for path, operations in api.get("/openapi.json").json()["paths"].items():
        for wrong in ("", f"Basic {TOKEN}", f"Bearer {TOKEN[:-1]}", "Bearer é".encode()):
            headers = {"authorization": wrong, "host": "fusion.example"}
            answer = api.request(*operations, path.format(entity="a"), headers=headers)
            assert answer.status_code == (401 if path.startswith("/v1") else 200)
    headers = {"authorization": f"bearer {TOKEN}", "host": "fusion.example"}
    assert api.get("/v1/status", headers=headers).status_code == 200


@pytest.mark.parametrize(
    ("arguments", "token", "message"),
    [
        (["--host", "0.0.0.0"], "", "needs a token"),
        ([], "s3cret", "16 or more"),
        (["--redis-url", "redis://127.0.0.1:{port}"], "", "cannot be reached"),
    ],
)
def test_an_unsafe_or_useless_start_is_refused(config, arguments, token, message):
    arguments = [one.format(port=free_port()) for one in arguments]
    result = cli("serve", "-c", config, "--port", 0, *arguments, env={"DSFUSION_TOKEN": token})
    assert result.exit_code == 2
    assert message in result.stderr and "s3cret" not in result.stderr


def test_a_port_in_use_is_explained(api, config):
    result = cli("serve", "-c", config, "--port", api.base_url.port)
    assert result.exit_code == 2 and "give another --host or --port" in result.stderr


def test_the_command_serves_until_sigterm_even_with_a_stream_open(config, tmp_path):
    (tmp_path / "token").write_text(TOKEN + "\r\n")
    arguments = ("serve", "-c", config, "--port", 0, "--token-file", tmp_path / "token")
    with cli_process(*arguments, stderr=subprocess.PIPE, text=True) as process:
        said = process.stderr.readline()
        url, headers = json.loads(said)["url"], {"authorization": f"Bearer {TOKEN}"}
        assert url.startswith("http://127.0.0.1:") and TOKEN not in said
        with httpx.stream("GET", f"{url}/v1/changes", headers=headers, trust_env=False) as stream:
            assert stream.status_code == 200
            process.terminate()
            stream.read()
        assert (process.wait(), process.stderr.read()) == (0, "")
