"""The preview of a running graph, through HTTP and in Chromium."""

import base64
import io
import json
import os
import re
import signal
import socket
from datetime import datetime
from functools import partial
from http.client import HTTPConnection
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import quote, urlsplit

import numpy as np
import pytest
from browser import CHROMIUM, DRIVER, chromium
from helpers import json_lines, running, wait_for, write_config
from PIL import Image
from selenium.webdriver import ActionChains, Keys

from subframes import InputError, make_mask, psnr
from subframes.imaging.files.video.reader import read_video
from subframes.nodes.loader import load_graph
from subframes.nodes.preview.settings import PreviewSettings
from subframes.nodes.preview.tokens import generated_token

TOKEN = "a-token-of-enough-length"
MARKUP = "<img src=x onerror=alert(1)>"
NODES = {
    "capture": {"type": "capture.simulate", "realtime": True, "loop": True, "bits": 12},
    "solve": {"type": "reconstruct", "input": "capture", "method": "gap-tv", "steps": 10, "threads": 1},
    "video": {"type": "record.video", "input": "solve", "directory": "out", "segment_length": "0.4s"},
    "preview": {"type": "preview", "input": {"measurements": "capture", "subframes": "solve"}, "port": 0},
    "raw": {"type": "record.raw", "input": "capture", "directory": "raw"},
    "trigger": {"type": "trigger", "input": "capture", "motion": False, "pre_roll": 0.2, "post_roll": 0.2},
    "events": {"type": "record.video", "input": "trigger", "directory": "events"},
    "locked": {"type": "preview", "input": "capture", "port": 0, "token_file": "token.txt"},
}


class Watched:
    def __init__(self, folder, run):
        self.folder, self.run = folder, run
        self.urls = {name: self.node(name)["figures"]["url"] for name in ("preview", "locked")}
        self.page, _, self.token = self.urls["preview"].partition("?token=")

    def node(self, name):
        return self.run.snapshot()["nodes"][name]

    def get(self, path, node="preview", method="GET", **headers):
        """The path goes out exactly as it is written."""
        connection = HTTPConnection(urlsplit(self.urls[node]).netloc, timeout=60)
        headers.setdefault("Authorization", f"Bearer {self.token}")
        connection.request(method, path, headers={k.replace("_", "-"): v for k, v in headers.items()})
        with connection.getresponse() as response:
            return response.status, response.read()

    def json(self, path):
        status, body = wait_for(lambda: (answer := self.get(path))[0] != 204 and answer)
        assert status == 200, body
        return json.loads(body)


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    folder = tmp_path_factory.mktemp("preview")
    np.save(folder / "mask.npy", make_mask((8, 64, 96)))
    (folder / "token.txt").write_text(f"{TOKEN}\n")
    config = write_config(folder, NODES, f"{MARKUP}.yaml", fps=10)
    with running("run", config, cwd=folder, environment={"XDG_CACHE_HOME": str(folder / "cache")}) as run:
        run.wait_for_event("recorded")
        nodes = run.snapshot()["nodes"]
        # Until somebody looks, it is sent nothing.
        assert nodes["preview"]["processed"] == 0 < nodes["solve"]["processed"]
        yield Watched(folder, run)
        run.stop()
        assert not run.events("a request failed")


@pytest.fixture(scope="module")
def browser():
    if not (CHROMIUM and DRIVER):
        pytest.skip("needs chromium and chromedriver")
    with chromium() as driver:
        yield driver


def pixels_of(data_url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2]))).convert("L"))


def read(browser, selector, field="textContent"):
    return browser.execute_script(
        "return document.querySelector(arguments[0])?.[arguments[1]]", selector, field
    )


def click(browser, selector):
    browser.find_element("css selector", selector).click()


def test_the_page_shows_the_running_graph(graph, browser):
    browser.get_log("browser")
    browser.get(graph.urls["preview"])
    for section in ("#measurement", "#reconstruction"):
        wait_for(lambda section=section: read(browser, f"{section} img", "naturalWidth") == 96)
        first = read(browser, f"{section} img", "src")
        wait_for(lambda section=section, first=first: read(browser, f"{section} img", "src") != first)
    assert "80 fps, slowed 10" in read(browser, "#reconstruction .caption")
    assert read(browser, "#mask .badge") == "fits"
    assert read(browser, "#exposure .badge") == "0.00% saturated"
    assert read(browser, "#exposure svg", "childElementCount") == 64

    wait_for(lambda: read(browser, "#state").startswith("running"))
    assert re.fullmatch(r"[\d.]+ s old", read(browser, "#measurement .age"))
    assert read(browser, "#config") == f"{MARKUP}.yaml"
    assert all(word in read(browser, "[data-name=solve]") for word in ("rate", "latency", "queue", "dropped"))
    assert read(browser, "#graph svg", "childElementCount") == 8
    assert "B free" in read(browser, "#disks")

    # Paused, it stays with one measurement, whose subframes can be chosen.
    slider = browser.find_element("css selector", "#reconstruction input")
    slider.send_keys(Keys.END, Keys.HOME)
    caption = read(browser, "#reconstruction .caption")
    slider.send_keys(Keys.RIGHT)
    assert (
        read(browser, "#reconstruction .caption")
        == caption.replace("subframe 1 of 8", "subframe 2 of 8")
        != caption
    )

    loaded = browser.execute_script("return performance.getEntriesByType('resource').map(x => x.name)")
    assert all(url.startswith(graph.page) for url in loaded)
    assert browser.get_log("browser") == []


def test_a_clip_is_stepped_through_frame_by_frame(graph, browser):
    browser.get(graph.urls["preview"])
    choose_a_closed_one = """
        const button = [...document.querySelectorAll("#clips li button")]
            .find(x => x.innerText.includes("video/") && !x.innerText.includes("recording"));
        button?.click();
        return button?.innerText.match(/[0-9]+.mp4/)[0];
    """
    path = graph.folder / "out" / wait_for(lambda: browser.execute_script(choose_a_closed_one))
    frames = np.stack(list(read_video(path, colour=False)))
    line = next(line for line in json_lines(f"{path}.jsonl") if "sequence" in line)
    first = line["sequence"]

    def shows(index):
        wait_for(lambda: f"Frame {index + 1} of {len(frames)} " in read(browser, "#clips .caption"))
        shown = np.broadcast_to(pixels_of(read(browser, ".player img", "src")), frames.shape)
        assert psnr(shown, frames).argmax() == index

    shows(0)
    click(browser, "#clips .forth")
    shows(1)
    caption = read(browser, "#clips .caption")
    assert f"measurement {first}, subframe 2" in caption
    seconds = re.search(r"(\d+\.\d{3}) s on the sensor's clock", caption)[1]
    assert float(seconds) == pytest.approx(first / 10 + 0.0125, abs=6e-4)
    filmed = datetime.fromisoformat(re.search(r"[\d-]{10} [\d:]{8}\.\d{3}", caption)[0])
    assert filmed.timestamp() == pytest.approx(line["host_ns"] / 1e9 + 0.0125, abs=6e-4)

    def saved(selector):
        url = urlsplit(read(browser, selector, "href"))
        return graph.get(f"{url.path}?{url.query}", Authorization="")[1]

    assert saved(".save-clip") == path.read_bytes()
    assert saved(".save-times") == Path(f"{path}.jsonl").read_bytes()
    assert (
        np.abs(np.asarray(Image.open(io.BytesIO(saved(".save-frame"))).convert("L"), int) - frames[1]).max()
        <= 1
    )
    link = read(browser, "#clips .link", "href")
    browser.get("about:blank")
    browser.get(link)
    shows(1)
    ActionChains(browser).send_keys(Keys.END, Keys.RIGHT).perform()
    shows(len(frames) - 1)
    click(browser, "#clips .back")
    shows(len(frames) - 2)
    ActionChains(browser).send_keys(Keys.END, Keys.RIGHT, Keys.LEFT, Keys.LEFT).perform()
    shows(len(frames) - 3)
    ActionChains(browser).send_keys(Keys.SPACE).perform()
    shows(len(frames) - 1)
    wait_for(lambda: read(browser, "#clips .play") == "Play")


def test_the_trigger_button_makes_a_clip_that_leaves_the_keyboard_where_it_was(graph, browser):
    browser.get(graph.urls["preview"])
    wait_for(lambda: read(browser, "#clips li") and not read(browser, "#trigger", "hidden"))
    browser.execute_script(
        "(window.focused = document.querySelector('#clips li button')).focus();"
        "document.querySelector('#trigger').click()"
    )
    find = (
        "return [...document.querySelectorAll('#clips li')].find(x => x.innerText.includes('manual event'))"
    )
    item = wait_for(lambda: browser.execute_script(find))
    assert browser.execute_script("return document.activeElement === focused || !focused.isConnected")
    assert re.search(r"\d:\d\d:\d\d · \d+ ms", item.text)
    browser.execute_script("arguments[0].scrollIntoView()", item)
    wait_for(lambda: item.find_element("tag name", "img").get_property("naturalWidth") == 96)


def test_a_phone_has_large_buttons_and_a_tap_gives_figures_to_focus_by(graph, browser):
    phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        browser.get(graph.urls["preview"])
        wait_for(lambda: read(browser, "#measurement img", "naturalWidth"))
        click(browser, "#measurement img")
        figures = wait_for(lambda: re.findall(r"sharpness([\d.]+)%", read(browser, "#focus dl")))
        assert float(figures[0]) > 0 and 90 < float(figures[1]) < 110
        heights = [x.size["height"] for x in browser.find_elements("tag name", "button")[:3]]
        assert min(heights) >= 44 and read(browser, "html", "scrollWidth") == 360
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


@pytest.mark.parametrize(("node", "panel"), [("capture", "#measurement"), ("solve", "#reconstruction")])
def test_a_picture_that_has_stopped_is_not_shown_as_live(graph, browser, node, panel):
    browser.get(graph.urls["preview"])
    wait_for(
        lambda: read(browser, f"{panel} .age") and read(browser, f"{panel} .screen", "className") == "screen"
    )
    os.kill(pid := graph.node(node)["pid"], signal.SIGSTOP)
    try:
        wait_for(lambda: read(browser, "#state") == "unhealthy" and f"{node}: " in read(browser, "#problems"))
        wait_for(lambda: "stale" in read(browser, f"{panel} .screen", "className"))
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_generated_token_lasts_and_is_its_users_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    token = generated_token("/rig/a.yaml", "preview")
    assert token == generated_token("/rig/a.yaml", "preview") != generated_token("/rig/b.yaml", "preview")
    secret = tmp_path / "subframes/preview/secret"
    assert secret.stat().st_mode & 0o077 == 0
    secret.unlink()
    assert generated_token("/rig/a.yaml", "preview") != token


def test_another_site_cannot_read_it(graph, browser, tmp_path):
    attempts = """
        const [url, token, done] = arguments;
        const outcome = (promise) => promise.then(() => "read", () => "refused");
        const loads = (tag, src) => new Promise((onload, onerror) =>
            document.body.append(Object.assign(document.createElement(tag), {src, onload, onerror})));
        Promise.all([
            fetch(`${url}api/status?token=${token}`),
            fetch(`${url}api/live/measurements?token=${token}`, {mode: "no-cors"}),
            fetch(`${url}api/trigger?token=${token}`, {mode: "no-cors", method: "POST"}),
            loads("script", url + "amounts.js"), fetch("/"),
        ].map(outcome)).then(done);
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        Thread(target=site.serve_forever, args=(0.02,)).start()
        try:
            browser.get(f"http://127.0.0.1:{site.server_port}/")
            assert browser.execute_async_script(attempts, graph.page, graph.token) == [
                *["refused"] * 4,
                "read",
            ]
            # A link from there still opens it.
            browser.execute_script("location = arguments[0]", graph.urls["preview"])
            wait_for(lambda: (read(browser, "#state") or "").startswith("running"))
        finally:
            site.shutdown()
    browser.get(graph.page.replace("127.0.0.1", "rebound.test") + "api/status")
    assert "with its token" in read(browser, "body")
    for headers in (
        {"Origin": "http://other.test"},
        {"Sec_Fetch_Site": "same-site"},
    ):
        assert graph.get("/api/status", **headers)[0] == 403
        assert graph.get("/api/trigger", method="POST", **headers)[0] == 403
    assert graph.get("/", Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="iframe")[0] == 403
    assert graph.get("/api/status", Host="localhost:9000")[0] == 200


def test_a_token_guards_every_path(graph):
    for path in (
        "/",
        "/index.html",
        "/api/crop/measurements",
        "/api/thumbnail",
        "/api/download/clip",
        "/api/status",
        "/api/live/measurements",
        "/api/clips",
        "/api/frame",
        "/x/y",
    ):
        for offered in ("", f"Bearer {TOKEN}x", "Bearer é", "Basic %%%", f"Basic {TOKEN}"):
            assert graph.get(path, "locked", Authorization=offered)[0] == 401
        assert graph.get(path, Authorization="")[0] == graph.get(f"{path}?token={TOKEN}")[0] == 401
    assert graph.get("/api/trigger", method="POST", Authorization="")[0] == 401
    assert graph.run.events("preview")[0]["url"] in graph.urls.values()
    status, body = graph.get("/api/status", "locked", Authorization=f"Bearer {TOKEN}", Host="rig.test")
    assert status == 200 and TOKEN.encode() not in body
    assert TOKEN not in graph.run.log_path.read_text()


def test_a_browser_with_the_token_gets_in_under_any_name(graph, browser):
    browser.get(graph.urls["locked"].replace("127.0.0.1", f"anyone:{TOKEN}@rig.test"))
    wait_for(lambda: read(browser, "#measurement img", "naturalWidth") == 96)
    wait_for(lambda: "subframes: reconstruct" in read(browser, "#reconstruction .screen"))


def test_it_serves_nothing_outside_the_recordings(graph):
    out = graph.folder / "out"
    (graph.folder / "000001.mp4").write_bytes((out / "000001.mp4").read_bytes())
    (out / "000000.mp4").symlink_to(graph.folder / "000001.mp4")
    os.mkfifo(out / "000000.mov")
    (out / "000000.mkv").write_text("ffconcat version 1.0\nfile 000000.mp4\n")
    try:
        for name in (
            "../000001.mp4",
            graph.folder / "000001.mp4",
            "000000.mp4",
            "000000.mov",
            "000001.mp4.jsonl",
            "\0",
        ):
            for path in ("frame", "thumbnail", "download/frame", "download/clip"):
                assert graph.get(f"/api/{path}?node=video&name={quote(str(name))}")[0] == 404
        assert graph.get("/api/frame?node=video&name=000000.mkv")[0] == 409
        assert not {"000000.mp4", "000000.mov"} & {clip["name"] for clip in graph.json("/api/clips")}
    finally:
        for path in out.glob("000000.*"):
            path.unlink()
    for path in (
        "/../token.txt",
        "/..",
        "/%2e%2e%2fnode.py",
        "//etc/passwd",
        "/api/frame?node=..&name=000001.mp4",
    ):
        assert graph.get(path)[0] == 404
    assert graph.get("/api/frame?node=video&name=000001.mp4&index=-1")[0] == 400


def test_live_pictures_are_those_of_the_recording(graph):
    result = graph.json("/api/live/subframes")
    assert graph.json(f"/api/live/subframes?seen={result['sequence']}")["sequence"] > result["sequence"]

    def recorded():
        for sidecar in graph.folder.glob("out/??????.mp4.jsonl"):
            for line in json_lines(sidecar):
                if line.get("sequence") == result["sequence"] and sidecar.with_suffix("").exists():
                    return list(read_video(sidecar.with_suffix(""), colour=False))[line["first_frame"] :][:8]

    shown = np.stack([pixels_of(picture) for picture in result["pictures"]])
    assert np.abs(shown - np.stack(wait_for(recorded)).astype(int)).mean() < 4


def test_a_frozen_preview_holds_nothing_up(graph):
    graph.json("/api/live/subframes")
    os.kill(pid := graph.node("preview")["pid"], signal.SIGSTOP)
    try:
        before = graph.node("video")["processed"]
        wait_for(lambda: graph.node("video")["processed"] > before + 10)  # More than all its slots.
    finally:
        os.kill(pid, signal.SIGCONT)
    assert graph.node("preview")["dropped"] == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"address": "0.0.0.0"}, "address: other machines can reach 0.0.0.0, so set `token`"),
        ({"address": "::", "token": ""}, "token: a token is 16 to 256"),
        ({"address": "127.0.0.1:80"}, "address: should be an IP address"),
        ({"token": "secret"}, "token: a token is 16 to 256"),
        ({"token_file": "absent"}, "token_file: .*absent: No such file"),
        ({"token": TOKEN, "token_file": "mask.npy"}, "not both"),
        (
            {"input": {"measurements": "solve"}},
            "input: cannot show subframes 8x32x48 float32 as `measurements`",
        ),
    ],
)
def test_bad_settings_are_refused(folder, settings, message):
    nodes = {name: NODES[name] for name in ("capture", "solve")}
    with pytest.raises(InputError, match=message) as caught:
        load_graph(write_config(folder, nodes | {"preview": NODES["preview"] | settings}))
    assert "secret" not in str(caught.value).rpartition("yaml")[2]


def test_it_listens_on_loopback_and_only_a_named_port_must_be_free():
    with PreviewSettings().listen() as first, PreviewSettings().listen() as second:
        assert first.getsockname()[0] == "127.0.0.1" and first.family == socket.AF_INET
        assert first.getsockname() != second.getsockname()
        with pytest.raises(InputError, match="is in use; choose another `port`"):
            PreviewSettings(port=first.getsockname()[1]).listen()
