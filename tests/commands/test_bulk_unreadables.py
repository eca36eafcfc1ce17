"""`convoy bulk dismiss --type unreadable`."""


def test_a_group_is_listed_asked_about_and_dismissed(convoy):
    convoy("run", convoy.file({"op": "create", "n": 1}, {"op": "create", "n": 2}, 7))
    assert "--type unreadable --group" in convoy("causes", "--todos").out
    group = convoy("causes", "--todos", "--json").lines[0]["items"][0]["group"]
    dismiss = ("bulk", "dismiss", "--type", "unreadable", "--group", group)

    assert len(convoy(*dismiss, "--dry-run", "--json").lines) == 2
    assert convoy(*dismiss, stdin=b"n\n").code == 1
    assert len(convoy("unreadables", "--json").lines) == 3
    done = convoy(*dismiss, stdin=b"y\n")

    assert (done.code, "2 done" in done.out, "matches (2)?" in done.err) == (0, True, True)
    assert [it["excerpt"] for it in convoy("unreadables", "--json").lines] == ["7"]
    assert convoy("bulk", "skip", "--yes").code == 2
