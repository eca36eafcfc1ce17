"""The template beside what is already there: others' resources, and those that 0.1.0 made."""

import asyncio
import os
import shutil
from hashlib import sha256

import pytest
from aiohttp.web import Response

from convoy import Convoy
from convoy.core.errors import Misconfigured, Unavailable
from convoy.operate import resource_manager
from convoy.operate.cli import main
from convoy.operate.resource_manager import ResourceManager
from convoy.runtime.http import WebClient
from tests.deploy import arm
from tests.deploy.deployment import ROOT, Deployment, Expansion, template
from tests.docs.pages import shown
from tests.support import web

OWN_TEMPLATE = shown("docs/how-to/deploy.md", "bicep")
SHARED = {
    "CONVOY_NAMESPACE": "rg-shop/sb-shop",
    "CONVOY_STORAGE_ACCOUNT": "rg-data/stshop",
    "CONVOY_TABLE": "erp",
}
QUEUES = {"erp-ledger", "erp-books", "erp-replies", "erp-reports"}


def erp():
    convoy = Convoy(prefix="erp-")
    convoy.handler("books")(lambda body, context: None)
    return convoy


def written_in(deployment, group):
    """All but role assignments, which add to a resource and leave its settings alone."""
    return {
        it["name"]
        for it in deployment.resources
        if it.get("resourceGroup") == group and not it["type"].endswith("/roleAssignments")
    }


def roles(deployment):
    return {it["name"] for it in deployment.resources if it["type"].endswith("/roleAssignments")}


def test_in_others_groups_it_writes_only_its_queues_and_its_table():
    deployment = Deployment(erp(), **SHARED)
    assert written_in(deployment, "rg-shop") == {f"sb-shop/{queue}" for queue in QUEUES}
    assert written_in(deployment, "rg-data") == {"stshop/default/erp"}
    assert deployment.all("storageAccounts").keys() == {"sthostx"}
    assert [
        it["scope"]
        for it in deployment.resources
        if it.get("resourceGroup") == "rg-data" and "scope" in it
    ] == ["Microsoft.Storage/storageAccounts/stshop/tableServices/default/tables/erp"]
    for given in (deployment.settings, deployment.outputs):
        assert given["TablesConnection__tableServiceUri"] == "https://stshop.table.test/"
        assert given["CONVOY_TABLE"] == "erp"


def test_what_exists_there_gets_its_roles_and_is_not_written():
    options = SHARED | {"CONVOY_REPLY_QUEUES": "acks,new", "ORDER_EVENTS_TOPIC": "events"}
    first = Deployment(erp(), **options)
    assert {"sb-shop/acks", "sb-shop/events", "sb-shop/events/all"} <= written_in(first, "rg-shop")

    existing = {*(f"queues/{it}" for it in (*QUEUES, "acks")), "topics/events", "tables/erp"}
    later = Deployment(erp(), existing, **options)
    assert (written_in(later, "rg-shop"), written_in(later, "rg-data")) == ({"sb-shop/new"}, set())
    assert (roles(later), later.settings) == (roles(first), first.settings)


DEPLOYED = {
    "ServiceBusConnection__fullyQualifiedNamespace": "sb-abcdefghij234.servicebus.windows.net",
    "TablesConnection__tableServiceUri": "https://stdataabcdefghij234.table.core.windows.net/",
}


@pytest.mark.parametrize(
    ("environment", "complaint"),
    [
        ({"CONVOY_STORAGE_ACCOUNT": "stshop"}, "a resource group and a name"),
        ({"CONVOY_STORAGE_ACCOUNT": "rg-data/stshop"}, "a name of its own"),
        ({"CONVOY_NAMESPACE": "rg-shop/sb-typo"}, "not in this subscription"),
        (DEPLOYED | {"CONVOY_NAMESPACE": "rg-shop/sb-shop"}, "deployed on sb-abcdefghij234"),
        (DEPLOYED | {"CONVOY_STORAGE_ACCOUNT": "rg-data/stshop"}, "deployed on stdataabc"),
        ({"TablesConnection__tableServiceUri": "https://stshop.table.test/"}, "deployed on stshop"),
    ],
)
def test_the_hook_refuses_what_would_mix_or_strand_data(environment, complaint):
    with pytest.raises(Misconfigured, match=complaint):
        Deployment(erp(), **environment)


@pytest.mark.parametrize("environment", [{"CONVOY_TABLE": "other"}, SHARED])
def test_a_second_deployment_takes_the_firsts_outputs_and_changes_nothing(environment, monkeypatch):
    monkeypatch.setitem(arm.FUNCTIONS, "uniqueString", unique)
    first = Deployment(erp(), **environment)
    assert Deployment(erp(), **environment | first.outputs).resources == first.resources


def unique(*parts):
    return sha256(repr(parts).encode()).hexdigest()[:13]


def test_an_app_from_the_first_release_keeps_every_resource(release, monkeypatch):
    """A role under a new name would be refused, as would a change to how a queue was made."""
    monkeypatch.setitem(arm.FUNCTIONS, "uniqueString", unique)
    environment = {
        "DEVICES_ENABLED": "true",
        "ORDER_EVENTS_TOPIC": "events",
        "AZURE_PRINCIPAL_ID": "deployer",
        **{
            f"CONVOY_{it}": it
            for it in ("PRODUCERS", "OPERATORS", "REPLY_READERS", "EVENT_READERS")
        },
    }
    old = Expansion.of_azd(release, environment)
    new = Deployment(**environment | old.outputs)

    def by_identity(deployment):
        return {
            (it.get("resourceGroup"), it["type"], it["name"]): it for it in deployment.resources
        }

    before, after = by_identity(old), by_identity(new)
    # A deployment deletes nothing, and this one had no settings.
    assert [kind for _, kind, _ in before.keys() - after.keys()] == [
        "Microsoft.Storage/storageAccounts/tableServices"
    ]
    assert after.keys() <= before.keys()
    assert {key[1].rpartition("/")[2] for key in after if after[key] != before[key]} == {
        *("queues", "subscriptions", "sites", "scheduledQueryRules"),
        "metricAlerts",  # which list the queues in another order
    }
    for kind in ("queues", "topics/subscriptions"):
        for name, was in old.all(kind).items():
            assert new.all(kind)[name] | {"maxDeliveryCount": was["maxDeliveryCount"]} == was
    assert old.outputs.items() <= new.outputs.items()
    assert old.settings.items() <= new.settings.items()


def test_the_manuals_own_template_calls_the_module(tmp_path):
    shutil.copytree(ROOT / "infra", tmp_path / "infra")
    (tmp_path / "mine.bicep").write_text(OWN_TEMPLATE)
    given = {"principalId": "app", "insightsId": "insights", "workspaceId": "logs"}

    deployment = Expansion(template(tmp_path / "mine.bicep"), given)

    assert written_in(deployment, "rg-shop") == {f"sb-shop/{it}" for it in QUEUES - {"erp-replies"}}
    assert written_in(deployment, "rg-data") == {"stshop/default/erp"}
    alerts = written_in(deployment, "caller")
    assert len(alerts) == 9 and all(name.startswith("convoy-erp-") for name in alerts)
    for alert in deployment.all("scheduledQueryRules").values():
        assert 'where _ResourceId =~ "insights" |' in alert["criteria"]["allOf"][0]["query"]
    assert deployment.outputs["settings"]["CONVOY_REPLY_QUEUES"] == "acks"


@pytest.fixture
def azd(tmp_path, monkeypatch):
    """A stand-in that gives a token, and logs the rest."""
    script, log = tmp_path / "azd", tmp_path / "log"
    script.write_text(
        f"""#!/bin/sh\n[ "$1" = auth ] && echo '{{"token": "t0"}}' || echo "$@" >> "{log}"\n"""
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("AZURE_SUBSCRIPTION_ID", "sub")
    return log


async def test_the_hook_asks_resource_manager_what_is_missing(azd, monkeypatch):
    account = "/subscriptions/sub/resourceGroups/rg-data/providers/Microsoft.Storage"
    account += "/storageAccounts/stshop"
    asked = []

    async def answer(request):
        asked.append((request.method, request.path, request.headers["Authorization"]))
        return Response(status=200 if request.path == account else 404)

    monkeypatch.chdir(ROOT)
    for name in ("CONVOY_STORAGE_ACCOUNT", "CONVOY_TABLE"):
        monkeypatch.setenv(name, SHARED[name])
    async with web.serving(answer) as port:
        monkeypatch.setattr(resource_manager, "ADDRESS", f"http://127.0.0.1:{port}")
        assert await asyncio.to_thread(main, ["queues", "--azd"]) == 0

    paths = (account, f"{account}/tableServices/default/tables/erp")
    assert asked == [("GET", path, "Bearer t0") for path in paths]
    assert "env set CONVOY_MISSING_TABLE erp" in azd.read_text()


@pytest.mark.parametrize("status", [403, 429, 500])
async def test_no_other_answer_than_404_is_taken_for_missing(status, azd, monkeypatch):
    async def answer(_):
        return Response(status=status)

    client = WebClient()
    async with web.serving(answer) as port:
        monkeypatch.setattr(resource_manager, "ADDRESS", f"http://127.0.0.1:{port}")
        with pytest.raises(Unavailable, match=f"answered {status}"):
            await ResourceManager(client).exists("rg", "Microsoft.ServiceBus", "namespaces", "sb")
    await client.close()
