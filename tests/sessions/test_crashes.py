from tests.sessions.crashes import campaign


def test_kills_duplicate_no_effect_and_lose_no_message(tmp_path, ledger_location):
    report = campaign(tmp_path, ledger_location, kills=8)
    assert sum(report["killed after"].values()) == 8
    assert report["messages"] > 1
