import logging
import os

from tfagents_lite.runtime import quiet


def test_output_returns_after_two_threads_silences_overlap(caplog, capfd):
    first, second = quiet.silenced(), quiet.silenced()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    os.write(2, b"chatter")
    second.__exit__(None, None, None)
    os.write(2, b"native")
    print("printed")
    logging.getLogger("tfagents_lite").warning("logged")
    assert tuple(capfd.readouterr()) == ("printed\n", "native")
    assert caplog.messages == ["logged"]
