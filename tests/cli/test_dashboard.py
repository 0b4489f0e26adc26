import subprocess

import pytest

from tests.browser import browser_page
from tests.support import COMMAND, tiny
from tests.tuning.pretend import driver_for, run_through


@pytest.mark.slow
def test_the_dashboard_shows_a_trials_routing_and_follows_a_live_search(tmp_path):
    space = tiny(routing={"language": ["per_channel", "from_attention"]}, search={"baselines": ["nttud_v1"]})
    driver = driver_for(space, tmp_path)
    first = driver.next_job()
    with subprocess.Popen(
        [*COMMAND, "dashboard", tmp_path, "--port", "0"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            with browser_page() as page:
                page.goto(f"{url}/trials?numbers={first.number}")
                page.get_by_text("2ch+joint A:merged L:circular sum cascaded").first.wait_for()
                page.get_by_text("LSTM_L1(z1, hJ', clip(G1 ⊙ cJ'))").first.wait_for()
                run_through(driver)
                page.get_by_text("Trial 2").first.wait_for()  # with no reload
                page.screenshot(path=tmp_path / "dashboard.png")
        finally:
            server.terminate()
