"""`convoy serve` guards an app's own functions as Azure's keys would."""

import signal
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

FUNCTIONS = """
import azure.functions as func

blueprint = func.Blueprint()
for name in ("anonymous", "function", "admin", "default"):

    @blueprint.function_name(name)
    @blueprint.route(f"level/{name}", auth_level=getattr(func.AuthLevel, name.upper(), None))
    def echo(req):
        return str(dict(req.headers))
"""


@contextmanager
def serving(convoy):
    """Gives the token, and a function that gets a path's status and text."""
    with convoy.start("serve", "--port", 0) as server:
        try:
            address = urlsplit(server.stdout.readline().split()[-1])

            def get(path, headers):
                with closing(HTTPConnection(address.netloc, timeout=30)) as connection:
                    connection.request("GET", path, headers=headers)
                    response = connection.getresponse()
                    return response.status, response.read().decode()

            yield address.fragment.removeprefix("token="), get
        finally:
            server.send_signal(signal.SIGINT)
        assert (server.stderr.read(), server.wait()) == ("", 0)


def test_every_level_but_anonymous_needs_the_token_of_this_very_start(convoy):
    convoy.enter_app(stand_ins=FUNCTIONS)
    with serving(convoy) as (earlier, _):
        pass

    with serving(convoy) as (token, get):
        for level in ("anonymous", "function", "admin", "default"):
            path, locked = f"/api/level/{level}", 200 if level == "anonymous" else 401
            assert get(path, {})[0] == get(path, {"x-functions-key": earlier})[0] == locked
            status, seen = get(path, {"X-Functions-Key": token, "X-Other": "passed on"})
            assert status == 200 and "passed on" in seen and token not in seen
