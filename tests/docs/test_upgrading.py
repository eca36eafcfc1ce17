"""What docs/how-to/change-a-workflow.md promises without an example."""

from datetime import timedelta

from convoy import NEW, Entity, Lifecycle, Op, State, Workflow, rules
from convoy.testing import Harness


class Note(Entity):
    pass


class Memo(Entity):
    pass


def notes(hours=None, entity=Note, **options):
    monitor = [rules.time_out(timedelta(hours=hours), "gone")] if hours else []
    states = {"kept": State(monitor=monitor, to=["gone"]), "gone": State(final=True)}
    version = max(options.get("migrations", [1]))
    workflow = Workflow("notes", "noteId", [Lifecycle(entity, states, **options)], version=version)
    workflow.op(when=[NEW, "kept"], name="write")(lambda note, op, context: None)
    return workflow


WRITE = {"noteId": "N", "op": "write"}


def test_a_new_time_out_reaches_an_entity_that_had_none():
    with Harness(notes()) as app:
        app.send(WRITE)
        app.restart(notes(hours=1))
        app.advance(hours=2)
        assert app.entity("N").state == "gone"


def test_a_lengthened_time_out_needs_nothing():
    with Harness(notes(hours=1)) as app:
        app.send(WRITE)
        app.restart(notes(hours=3))
        app.advance(hours=2)
        assert app.entity("N").state == "kept"
        app.advance(hours=1)
        assert app.entity("N").state == "gone"


def test_a_renamed_class_finds_its_entities_under_the_former_kind():
    with Harness(notes(hours=1)) as app:
        app.send(WRITE)
        app.restart(notes(hours=1, entity=Memo, kind="note"))
        app.advance(hours=1)
        assert app.entity("N").state == "gone"


def test_a_renamed_class_without_it_holds_the_key_and_does_not_start_it_afresh():
    with Harness(notes()) as app:
        app.send({**WRITE, "id": "t1"})
        began = app.now
        app.restart(notes(entity=Memo))
        app.send({**WRITE, "id": "t2"})
        assert 'kind="note"' in app.hold("N").reason
        app.restart(notes(entity=Memo, kind="note"))
        app.advance(minutes=1)
        assert (app.export("N")["applied"], app.entity("N").entered) == (["t1", "t2"], began)


def test_an_op_that_forbids_other_fields_waits_for_the_code_that_knows_a_new_one():
    class Sign(Op, extra="forbid"):
        pass

    class SignAs(Sign):
        name: str

    old, new, names = notes(), notes(), []

    @old.op(when="kept")
    def sign(note, op: Sign, context):
        names.append(None)

    @new.op(when="kept", name="sign")
    def sign_as(note, op: SignAs, context):
        names.append(op.name)

    with Harness(old) as app:
        app.send(WRITE, {"noteId": "N", "op": "sign", "name": "Ada"})
        app.restart(new)
        app.advance(minutes=16)
        assert (names, app.todos("N")) == (["Ada"], [])


def test_a_migration_that_raises_holds_the_key_until_it_is_mended():
    with Harness(notes()) as app:
        app.send({**WRITE, "id": "t1"})
        app.restart(notes(migrations={2: lambda fields: fields["missing"]}))
        app.send({**WRITE, "id": "t2"})
        assert "KeyError" in app.hold("N").reason
        app.restart(notes(migrations={2: lambda fields: fields}))
        app.advance(minutes=1)
        assert app.export("N")["applied"] == ["t1", "t2"]


def test_a_new_op_that_reached_old_code_applies_by_itself():
    newer = notes(migrations={2: lambda fields: fields})
    newer.op(when="kept", name="sign")(lambda note, op, context: None)
    with Harness(notes()) as app:
        app.send({**WRITE, "id": "t1"}, {"noteId": "N", "op": "sign", "id": "t2"})
        assert app.hold("N").kind == "poison"
        app.restart(newer)
        app.advance(minutes=16)
        assert (app.export("N")["applied"], app.todos("N")) == (["t1", "t2"], [])


def test_a_key_of_the_newer_version_waits_out_a_rollback():
    newer = notes(migrations={2: lambda fields: fields})
    with Harness(newer) as app:
        app.send({**WRITE, "id": "t1"})
        app.restart(notes())
        app.send({**WRITE, "id": "t2"})
        assert app.export("N")["waiting"] == ["t2"]
        app.restart(newer)
        app.advance(minutes=2)
        assert app.export("N")["applied"] == ["t1", "t2"]
