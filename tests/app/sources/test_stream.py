import shutil
import ssl
import subprocess
import sys
import traceback
from contextlib import closing
from types import SimpleNamespace

import av
import pytest
from samples import decode_frame_number, make_noise_frames, write_numbered_video, write_video
from servers import PASSWORD, SERVED_IMAGE, HttpHandler, MockServer, RtspHandler
from waiting import WAIT_TIMEOUT, wait_until

from sidelong.app.errors import MediaError
from sidelong.app.sources.live import LiveReader, create_live_source, read_newest_frames
from sidelong.app.sources.names import is_live, redact_secrets
from sidelong.app.sources.stream import Stream


@pytest.fixture(params=[HttpHandler, RtspHandler])
def server(request):
    with MockServer(request.param) as server:
        yield server


@pytest.fixture
def http_server():
    with MockServer(HttpHandler) as server:
        yield server


def read_first_frame(url, **options):
    with closing(read_newest_frames(Stream(url, **options), pytest.fail)) as frames:
        return next(frames)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtsp://ann:hunter2@cam:554/live", "rtsp://ann:***@cam:554/live"),
        ("rtsp://ann:hu@n/t#e?r:2@cam/live", "rtsp://ann:***@cam/live"),
        ("rtsp://ann@home.example:hunter2@cam/live", "rtsp://ann@home.example:***@cam/live"),
        ("https://hunter2@cam/live", "https://***@cam/live"),
        ("http://cam/video.cgi?user=ann&pwd=hunter2&channel=1", "http://cam/video.cgi?user=ann&pwd=***&channel=1"),
        ("http://cam/video.cgi?loginuse=ann&loginpas=hunter2", "http://cam/video.cgi?loginuse=ann&loginpas=***"),
        ("rtsp://cam/user=ann_Password=hunter2_channel=1", "rtsp://cam/user=ann_Password=***"),
        ("https://cam/live.m3u8?access_token=hunter2", "https://cam/live.m3u8?access_token=***"),
        ("http://cam:8080/live?channel=1", "http://cam:8080/live?channel=1"),
        ("clips/a:b@key=c.mp4", "clips/a:b@key=c.mp4"),
    ],
)
def test_redact_secrets_hides_passwords_and_tokens(url, expected):
    assert redact_secrets(url) == expected


@pytest.mark.parametrize("path", ["clip.mp4", "a:b.mp4", "C://clip.mp4", "²"])
def test_path_is_not_live(path):
    assert not is_live(path)


def test_unsupported_scheme_is_rejected():
    with pytest.raises(MediaError, match=r"^ftp://ann:\*\*\*@cam/a: the URL scheme must be one of"):
        create_live_source("ftp://ann:hunter2@cam/a")


def test_stream_yields_images(server):
    image = read_first_frame(server.get_url()).image
    assert image.shape == SERVED_IMAGE.shape
    assert image[24, 32].tolist() == pytest.approx(SERVED_IMAGE[24, 32].tolist(), abs=6)


@pytest.mark.parametrize(
    ("address", "cause"), [({"password": "hunter3"}, "rejected the user name or password"), ({"path": "other"}, "404")]
)
def test_error_response_is_reported_without_password(server, capfd, address, cause):
    with pytest.raises(MediaError, match=rf"://ann:\*\*\*@127.0.0.1:\d+/\w+: .*{cause}") as caught:
        next(Stream(server.get_url(**address)).read_images())
    assert "hunter" not in "".join([*traceback.format_exception(caught.value), *capfd.readouterr()])


def test_refused_connection_is_reported():
    with MockServer(RtspHandler) as server:
        url = server.get_url()
    with pytest.raises(MediaError, match=r"live: Connection refused$"):
        read_first_frame(url)


def test_stalled_server_times_out(server):
    server.failure_mode = "stall"
    with pytest.raises(MediaError, match=r"live: timed out after 0.2 s$"):
        read_first_frame(server.get_url(), timeout=0.2)


@pytest.mark.parametrize("failure_mode", ["drop", "stall"])
def test_stream_reconnects_after_failure(server, failure_mode):
    grabber = LiveReader(Stream(server.get_url(), timeout=1))
    grabber.start()
    first = grabber.slot.take(WAIT_TIMEOUT)
    server.failure_mode = failure_mode
    assert PASSWORD not in wait_until(lambda: grabber.error_message)
    server.failure_mode = None
    wait_until(lambda: grabber.error_message is None)
    assert grabber.slot.take(WAIT_TIMEOUT).segment_index > first.segment_index
    grabber.close(timeout=WAIT_TIMEOUT)


@pytest.mark.parametrize("name", ["a.mkv", "a.ts", "a.flv"])
def test_http_file_yields_every_frame_with_its_own_time(http_server, tmp_path, name):
    times = [0, 40, 50, 200, *range(240, 720, 40)]
    http_server.files[name] = write_numbered_video(tmp_path / name, times).read_bytes()
    frames = list(read_newest_frames(Stream(http_server.get_url(name)), pytest.fail))
    assert [decode_frame_number(frame.image) for frame in frames] == list(range(len(times)))
    assert [round(1000 * frame.time) for frame in frames] == times


def test_http_transport_stream_ends_without_error_in_real_time_playback(http_server, tmp_path):
    http_server.files["a.ts"] = write_numbered_video(tmp_path / "a.ts", range(0, 200, 40)).read_bytes()
    assert len(list(Stream(http_server.get_url("a.ts")).read_images())) == 5


def test_truncated_http_file_is_reported(http_server, tmp_path):
    data = write_video(tmp_path / "a.ts", make_noise_frames(20)).read_bytes()
    http_server.files["a.ts"] = data[:-1000]
    with pytest.raises(MediaError, match=r"a\.ts: is corrupt or truncated"):
        list(read_newest_frames(Stream(http_server.get_url("a.ts")), pytest.fail))


@pytest.mark.parametrize(("platform", "expected"), [("linux", True), ("darwin", False), ("win32", False)])
def test_ca_file_is_passed_only_on_linux(http_server, tmp_path, monkeypatch, platform, expected):
    def record_options(*arguments, options, **keywords):
        received.update(options)
        return open_container(*arguments, options=options, **keywords)

    received, open_container = {}, av.open
    (tmp_path / "cert").touch()
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    monkeypatch.setattr(av, "open", record_options)
    monkeypatch.setattr("sidelong.app.sources.stream.sys", SimpleNamespace(platform=platform))
    read_first_frame(http_server.get_url())
    assert ("ca_file" in received) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="other platforms use the system's trust store")
@pytest.mark.skipif(not shutil.which("openssl"), reason="requires openssl to create a certificate")
@pytest.mark.parametrize("handler", [HttpHandler, RtspHandler])
def test_tls_stream_requires_trusted_certificate(tmp_path, monkeypatch, handler):
    request = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=camera -addext"
    subprocess.run([*request.split(), "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")

    class TlsHandler(handler):
        scheme = handler.scheme + "s"

        def setup(self):
            self.request = context.wrap_socket(self.request, server_side=True, do_handshake_on_connect=False)
            super().setup()

        def finish(self):
            super().finish()
            self.request.close()

    with MockServer(TlsHandler) as server:
        with pytest.raises(MediaError, match="certificate is not trusted"):
            read_first_frame(server.get_url())
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        assert read_first_frame(server.get_url()).image.shape == SERVED_IMAGE.shape


def test_html_page_is_rejected(http_server):
    http_server.files["index.html"] = b"<html>Welcome</html>"
    with pytest.raises(MediaError, match=r"index.html: not a video stream$"):
        read_first_frame(http_server.get_url("index.html"))
