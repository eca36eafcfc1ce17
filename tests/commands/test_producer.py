import asyncio
import json
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import pytest
from azure.servicebus import TransportType

from convoy.azure import bus as azure_bus
from convoy.core.errors import Malformed, TooLarge
from convoy.local.bus import LocalBus
from convoy.local.database import Database
from convoy.ports import QueueOptions
from convoy.producer import Producer
from convoy.producer.spool import Spool
from tests.support.amqp_front import namespace
from tests.support.identity import OwnCredential

QUEUES = {"ledger": QueueOptions()}


@pytest.fixture
async def bus():
    with closing(Database()) as database:
        yield LocalBus(database, lambda: 0, QUEUES)


async def test_a_long_ledger_goes_in_order_in_messages_of_500(bus):
    sent = await Producer(bus, "contoso").send({"id": n} for n in range(9001))

    messages = await bus.take("ledger")
    bodies = [json.loads(message.body) for message in messages]
    assert sent == 9001
    assert [len(body) for body in bodies] == [500] * 18 + [1]
    assert [it["id"] for body in bodies for it in body] == list(range(9001))
    assert {message.session for message in messages} == {"contoso"}


async def test_large_transactions_fit_through_the_real_sdk_under_any_ledger_name():
    sizes = [124_990, 1, 64_500, 64_500, 40_000, 24_480, 0, 124_990]
    transactions = [{"id": n, "text": "é" * size} for n, size in enumerate(sizes)]
    async with namespace(QUEUES) as front:
        async with Producer.connect(front.connection_string, ledger="台帳" * 200) as producer:
            await producer.send(transactions)
        messages = await front.bus.take("ledger")

    assert [it for message in messages for it in json.loads(message.body)] == transactions
    assert len({message.session for message in messages}) == 1


async def test_it_signs_in_with_a_credential_which_stays_the_callers(certificate, monkeypatch):
    credential = OwnCredential()
    async with namespace(QUEUES, tls=certificate.server_context()) as front:
        to_front = partial(  # in place of port 5671
            azure_bus.AzureBus,
            custom_endpoint_address=f"sb://127.0.0.1:{front.port}",
            transport_type=TransportType.Amqp,
            connection_verify=certificate.path,
        )
        monkeypatch.setattr(azure_bus, "AzureBus", to_front)
        async with Producer.connect("127.0.0.1", ledger="contoso", credential=credential) as it:
            await it.send([{"id": "t1"}])
        [message] = await front.bus.take("ledger")

    [token] = credential.tokens.values()
    assert front.tokens == [("jwt", token)]
    assert (message.session, message.body) == ("contoso", b'[{"id":"t1"}]')
    assert not credential.closed


async def test_a_ledger_name_must_be_text(bus):
    with pytest.raises(Malformed, match="not valid Unicode"):
        Producer(bus, "\udcff")


def test_what_a_spool_refuses_leaves_no_trace_in_it(convoy):
    many = [{"n": n} for n in range(600)]

    def broken_source():
        yield from many
        raise KeyError

    with Spool() as spool:
        spool.add([{"id": "first"}])
        with pytest.raises(Malformed, match="Transaction 601"):
            spool.add([*many, {"n": float("nan")}])
        with pytest.raises(Malformed, match="line 601"):
            spool.add_file(convoy.file(b"{}\n" * 600 + b"{oops"))
        with pytest.raises(KeyError):
            spool.add(broken_source())
        spool.add([{"id": "second"}])
        next(iter(spool))
        spool.add([{"id": "third"}])

        assert [json.loads(body)[0]["id"] for _, body in spool] == ["first", "second", "third"]
        assert (spool.transactions, spool.unnamed) == (3, 0)


async def test_two_calls_never_share_a_message_id(bus):
    producer = Producer(bus, "contoso")
    for _ in range(2):
        await producer.send([{"orderId": "A", "op": "add", "amount": 1}])

    first, second = await bus.take("ledger")
    assert first.id != second.id


async def test_decimals_and_times_are_written_exactly(bus):
    at = datetime(2027, 1, 31, 9, tzinfo=UTC)
    await Producer(bus, "x").send([{"amount": Decimal("0.10"), "at": at, "note": None}])

    [message] = await bus.take("ledger")
    assert message.body == b'[{"amount":0.10,"at":"2027-01-31T09:00:00Z","note":null}]'


@pytest.mark.parametrize(
    ("value", "error"),
    [("x" * 250_000, TooLarge), (float("nan"), Malformed), (object(), Malformed)],
    ids=["too large", "NaN", "no JSON"],
)
async def test_one_transaction_that_cannot_go_stops_all_before_any_is_sent(bus, value, error):
    with pytest.raises(error, match="Transaction 10,001"):
        await Producer(bus, "x").send([*[{}] * 10_000, {"value": value}])
    assert await bus.take("ledger") == []


async def test_a_lone_transaction_is_not_taken_for_a_list_of_its_names(bus):
    with pytest.raises(Malformed, match="list"):
        await Producer(bus, "x").send({"orderId": "A"})


async def test_send_to_azure_needs_only_the_bus_and_sends_what_the_api_does(
    convoy, monkeypatch, bus
):
    sample = convoy.samples / "trouble.jsonl"
    await Producer(bus, "contoso").send_files(sample)
    [expected] = await bus.take("ledger")
    async with namespace(QUEUES) as front:
        monkeypatch.setenv("ServiceBusConnection", front.connection_string)
        process = convoy.start("send", sample, "--azure", "--ledger", "contoso")
        out, error = await asyncio.to_thread(process.communicate)
        [sent] = await front.bus.take("ledger")

    assert (process.returncode, error) == (0, "")
    assert "Sent 13 transactions" in out
    assert sent[:3] == expected[:3]
    assert list(convoy.folder.iterdir()) == []


async def test_a_csv_file_is_sent_whole_or_not_at_all(bus, tmp_path):
    file, producer = tmp_path / "may.csv", Producer(bus, "contoso")
    file.write_text("id;order_id;op;paid;note\nt1;20417.0;add;1.234,50;\n")

    with pytest.raises(Malformed, match=r"row 2: .* a number with a comma"):
        await producer.send_files(file)
    await producer.send_files(file, decimal="comma")

    assert [json.loads(message.body) for message in await bus.take("ledger")] == [
        [{"id": "t1", "order_id": "20417", "op": "add", "paid": "1234.50"}]
    ]
