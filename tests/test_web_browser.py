"""The status page in Chromium, on a phone's screen and a desktop's."""

import pytest
from paho.mqtt.publish import single
from playwright.sync_api import expect, sync_playwright

from tests.support import showcase
from tests.support.broker import program
from tests.support.inline import message
from tests.support.processes import source
from tests.support.rigs import wait_until_ready
from tests.support.showcase import HOSTILE, PASSWORD, Web, serve

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PHONE, DESKTOP = {"width": 320, "height": 640}, {"width": 1280, "height": 800}
SHOW = """hidden => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""
COUNT_FETCHES = """() => {
    const real = fetch;
    window.asked = 0;
    window.fetch = (...all) => (asked++, real(...all));
}"""

expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)
        yield browser.new_page(viewport=PHONE)
        browser.close()


def fits(page):
    for size in (DESKTOP, PHONE):
        page.set_viewport_size(size)
        if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
            return False
    return True


def test_an_installer_logs_in_and_watches_a_device(site, broker, page):
    values = {HOSTILE: 1, "note": HOSTILE, "long": "x" * 300, "lat": 1, "lon": 2}
    showcase.fill(site.folder, message(values, f"name:{HOSTILE}"))
    web = Web(site, PASSWORD)
    gateway = serve(site.gateway(showcase.COLLAR + source("mqtt", broker.url) + web.table))
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", complaints.append)
    page.on("console", lambda said: "Content Security" in said.text and complaints.append(said))
    page.clock.install()

    page.goto(f"{web.url}devices")
    for password, shown in (("wrong", "That is not the password."), (PASSWORD, "4 devices")):
        assert fits(page)
        page.get_by_label("Password").fill(password)
        page.get_by_role("button", name="Log in").click()
        expect(page.locator("main")).to_contain_text(shown)
    assert fits(page)

    # A name, a metric and a value that hold HTML stay text.
    page.get_by_label("Search").fill(HOSTILE)
    page.get_by_role("button", name="Find").click()
    expect(page.locator("h2")).to_have_text("1 device")
    page.get_by_role("link", name=HOSTILE).click()
    expect(page.locator("h1")).to_have_text(HOSTILE)
    expect(page.get_by_role("img", name=f"Chart of {HOSTILE}")).to_be_visible()
    expect(page.get_by_role("img", name=f"Track of {HOSTILE}")).to_be_visible()
    assert fits(page) and not page.locator("img, [onload], [onerror]").count()
    page.get_by_role("link", name="UTC").first.click()
    expect(page.locator("[data-key=values]")).to_contain_text(HOSTILE)
    assert fits(page) and not page.locator("img, [onload], [onerror]").count()
    page.get_by_role("link", name="Overview").click()
    expect(page.locator("h1")).to_have_text("Gateway ridge-1")
    assert fits(page)

    page.goto(f"{web.url}device?name=collar-7")
    page.get_by_label("Span").select_option("7d")
    page.get_by_role("button", name="Show").click()
    page.wait_for_url("**span=7d")
    assert page.locator("[data-key=chart] .line path").count() == 2
    assert page.locator("[data-key=track] .line path").count() == 2
    assert page.locator("[data-key=chart] .late circle").count() > 0

    link = page.get_by_role("link", name="UTC").nth(4)
    link.focus()
    focus = "[document.activeElement.href, document.activeElement.getBoundingClientRect().top]"
    before = page.evaluate(focus)
    wait_until_ready(gateway, ["mqtt"])
    reading = '{"lat": -23.98, "lon": 31.55, "temperature": 99.5}'
    single("devices/collar-7/telemetry", reading, 1, hostname="127.0.0.1", port=broker.port)
    page.clock.fast_forward(60_000)
    expect(page.locator("[data-key=state]")).to_contain_text("99.5")
    href, top = page.evaluate(focus)
    assert href == before[0] and abs(top - before[1]) < 100 < page.evaluate("scrollY")

    page.evaluate(SHOW, True)
    page.evaluate(COUNT_FETCHES)
    page.clock.fast_forward(600_000)
    assert page.evaluate("asked") == 0
    gateway.stop()
    page.evaluate(SHOW, False)
    expect(page.get_by_role("alert")).to_contain_text("Lost the server")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    serve(gateway)
    page.clock.fast_forward(60_000)
    expect(page.locator("#lost")).to_be_empty()

    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("Password")).to_be_visible()
    assert all(url.startswith(web.url) for url in requests) and not complaints
