import signal
import time

import pytest

from tests.server_fixture import run_server


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_second_signal_does_not_abort_the_shutdown(tmp_path, signal_number):
    with run_server(tmp_path) as server:
        server.get("system")
        server.process.send_signal(signal_number)
        time.sleep(0.01)
        server.process.send_signal(signal_number)
        # A late signal reaches the interpreter while it exits, after the shutdown.
        assert server.process.wait(20) in (0, -signal_number)
