"""Mock network cameras: HTTP and RTSP servers on loopback."""

import base64
import contextlib
import itertools
import socketserver
import struct
import threading
import time
from fractions import Fraction

import av
import cv2
import numpy as np

SERVED_IMAGE = np.full((48, 64, 3), (200, 100, 30), np.uint8)
PASSWORD = "hunter2"
AUTHORIZATION = "Basic " + base64.b64encode(f"ann:{PASSWORD}".encode()).decode()
FRAME_INTERVAL = 0.01  # seconds


class MockServer(socketserver.ThreadingTCPServer):
    """Requires user `ann` and `PASSWORD`. `failure_mode` may be set to "stall" or "drop" at any time."""

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.failure_mode = None
        self.files = {}
        self.stop_event = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def get_url(self, path="live", password=PASSWORD):
        return f"{self.RequestHandlerClass.scheme}://ann:{password}@127.0.0.1:{self.server_address[1]}/{path}"

    def __exit__(self, *_):
        self.stop_event.set()
        self.shutdown()
        self.server_close()


class BaseHandler(socketserver.StreamRequestHandler):
    timeout = 60

    def handle(self):
        with contextlib.suppress(OSError):
            while request := self.rfile.readline().decode().split():
                lines = itertools.takewhile(bool, (line.decode().strip() for line in self.rfile))
                self.headers = dict(line.split(": ", 1) for line in lines)
                if self.headers.get("Authorization") != AUTHORIZATION:
                    self.send_response(
                        "401 Unauthorized", {"WWW-Authenticate": 'Basic realm="camera"', "Content-Length": 0}
                    )
                elif not self.handle_request(request[0], request[1].rpartition("/")[2]):
                    return

    def send_response(self, status, headers, body=b""):
        headers = headers | {"CSeq": self.headers.get("CSeq", 0)} | ({"Content-Length": len(body)} if body else {})
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.wfile.write(f"{self.version} {status}\r\n{head}\r\n".encode() + body)

    def pace_frames(self):
        for frame_index in itertools.count():
            time.sleep(FRAME_INTERVAL)
            if self.server.failure_mode == "drop" or self.server.stop_event.is_set():
                return
            if self.server.failure_mode != "stall":
                yield frame_index


class HttpHandler(BaseHandler):
    """Motion JPEG at /live, and the server's `files`."""

    scheme, version = "http", "HTTP/1.1"

    def handle_request(self, method, name):
        if name in self.server.files:
            self.send_response("200 OK", {}, self.server.files[name])
        elif name != "live":
            self.send_response("404 Not Found", {})
        else:
            self.send_response("200 OK", {"Content-Type": "multipart/x-mixed-replace; boundary=frame"})
            jpeg = cv2.imencode(".jpg", SERVED_IMAGE)[1].tobytes()
            for _ in self.pace_frames():
                self.wfile.write(
                    b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg)
                )
        return False


class RtspHandler(BaseHandler):
    """H.264 at /live, as RTP inside the RTSP connection (RFC 2326 and 6184)."""

    scheme, version = "rtsp", "RTSP/1.0"
    description = b"v=0\r\ns=Camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"

    def handle_request(self, method, name):
        if method == "DESCRIBE" and name != "live":
            self.send_response("404 Not Found", {})
        elif method == "DESCRIBE":
            self.send_response("200 OK", {"Content-Type": "application/sdp"}, self.description)
        else:
            self.send_response("200 OK", {"Session": 1, "Transport": "RTP/AVP/TCP;unicast;interleaved=0-1"})
        if method == "PLAY":
            self.stream_video()
        return method != "PLAY"

    def stream_video(self):
        encoder = av.CodecContext.create("libx264", "w")
        encoder.height, encoder.width = SERVED_IMAGE.shape[:2]
        encoder.pix_fmt, encoder.time_base, encoder.thread_count = "yuv420p", Fraction(1, 100), 1
        encoder.options = {"tune": "zerolatency", "preset": "ultrafast"}
        sequence_numbers = itertools.count()
        for frame_index in self.pace_frames():
            frame = av.VideoFrame.from_ndarray(SERVED_IMAGE, format="bgr24")
            frame.pts = frame_index
            units = [unit.rstrip(b"\0") for unit in b"".join(map(bytes, encoder.encode(frame))).split(b"\0\0\1")[1:]]
            for unit in units:
                is_last = unit is units[-1]
                packet = (
                    struct.pack(">BBHII", 0x80, 96 | is_last << 7, next(sequence_numbers) % 65536, frame_index * 900, 1)
                    + unit
                )
                self.wfile.write(struct.pack(">cBH", b"$", 0, len(packet)) + packet)
