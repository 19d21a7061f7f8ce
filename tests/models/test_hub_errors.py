"""A failed download is given its true cause, or the hub's or the client's own words."""

import socket

import pytest

from tests.models.mock_hub import TOKEN, fetch, serving

EXPIRED = 'User Access Token "laptop" is expired'
NARROW = "Please enable access to public gated repositories in your fine-grained token settings"
SAID = {
    "lab/expired": f"the hub refused the token (the hub says: {EXPIRED})",
    "lab/gated-expired": "the hub refused the token",
    "lab/narrow": f"the hub refused the token (the hub says: {NARROW})",
    "lab/limited": "the hub answered with status 429",
    "lab/down": "the hub answered with status 503",
}


@pytest.fixture(scope="module")
def hub(original):
    files = {path.name: path.read_bytes() for path in original.iterdir()}
    repos = dict.fromkeys(["lab/tiny", "lab/limited", "lab/down"], files) | {
        "lab/expired": (401, "Other", {"X-Error-Message": EXPIRED}),
        "lab/gated-expired": (401, "GatedRepo"),
        "lab/narrow": (403, "Other", {"X-Error-Message": NARROW}),
    }
    with serving(repos) as hub:
        hub.refused_lists = {"lab/limited": 429, "lab/down": 503}
        yield hub


def test_a_refusal_gives_the_hubs_own_reason(hub, tmp_path):
    for name, outcome in fetch(list(SAID), tmp_path, hub.url).items():
        assert outcome["error"].startswith(f"{name}: {SAID[name]}")
        assert "spelling" not in outcome["error"]


def test_without_a_token_a_gated_model_asks_for_one(hub, tmp_path):
    found = fetch(["lab/gated-expired"], tmp_path, hub.url, HF_TOKEN="")
    assert "it is gated; accept its licence" in found["lab/gated-expired"]["error"]


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [
        ("SSL_CERT_FILE", "{folder}/absent.pem", "absent.pem, which is no file"),
        ("HF_HUB_OFFLINE", "1", "HF_HUB_OFFLINE is set"),
        ("HF_TOKEN", f"{TOKEN}\u200b", "the hub token holds a stray character"),
        ("HF_TOKEN", f"{TOKEN}\v{TOKEN}", "the hub token holds a stray character"),
        ("HTTP_PROXY", "http://me:secret@127.0.0.1:{closed}", "Connection refused), with HTTP_PROXY set"),
        ("HTTP_PROXY", "htp://me:secret@127.0.0.1:{closed}", "Unknown scheme for proxy"),
        ("HF_HUB_CACHE", __file__, "Not a directory"),
    ],
    ids=["certificates", "offline", "invisible", "control", "dead proxy", "misspelt proxy", "cache"],
)
def test_a_fault_in_the_environment_is_named(hub, tmp_path, variable, value, said):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # Held, so that nothing else can listen there.
        value = value.format(folder=tmp_path, closed=closed.getsockname()[1])
        error = fetch(["lab/tiny"], tmp_path, hub.url, **{variable: value})["lab/tiny"]["error"]
    assert said in error
    assert not [words for words in ("cannot be reached", "free some space", "secret") if words in error]
