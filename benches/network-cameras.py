"""Records many RTSP cameras on loopback, and takes every frame of each as 640x360 RGB on the GPU.

    python benches/network-cameras.py FOOTAGE [--cameras 64] [--seconds 60] [--device cpu]

The cameras send FOOTAGE as 1080p30 H.264 at 4 Mb/s, all in step. Their server is another process, whose CPU time is not
counted. It needs ffmpeg. The status is 1 if a frame is missed, or if it takes more than 4 cores.
"""

import argparse
import base64
import contextlib
import itertools
import multiprocessing
import re
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time

import vidlane

FPS = 30
GOP = 60
MOST_CORES = 4
PAYLOAD_BYTES = 1400
SLICES = (1, 5)

Picture = list[bytes]


def encode(footage: str) -> list[Picture]:
    """Two GOPs, as each picture's NAL units."""
    x264 = f"-preset veryfast -bf 0 -g {GOP} -sc_threshold 0 -b:v 4M -maxrate 4M -bufsize 4M -pix_fmt yuv420p"
    output = f"-vf scale=1920:1080,loop=-1:{GOP},setpts=N/{FPS}/TB -r {FPS} -frames:v {2 * GOP} {x264} -f h264 -"
    stream = subprocess.check_output(["ffmpeg", "-v", "error", "-i", footage, *output.split()])
    pictures: list[Picture] = [[]]
    for unit in re.split(b"\0?\0\0\1", stream)[1:]:
        pictures[-1].append(unit)
        if unit[0] & 31 in SLICES:
            pictures.append([])
    return pictures[:-1]


def payloads(unit: bytes) -> list[bytes]:
    """As RFC 6184 has them: whole, or in fragments."""
    if len(unit) <= PAYLOAD_BYTES:
        return [unit]
    starts = range(1, len(unit), PAYLOAD_BYTES)
    headers = [unit[0] & 31 | (start == starts[0]) << 7 | (start == starts[-1]) << 6 for start in starts]
    return [bytes([unit[0] & 0x60 | 28, it]) + unit[at : at + PAYLOAD_BYTES] for it, at in zip(headers, starts)]


def greet(client: socket.socket, keyframe: Picture, joining: list[socket.socket]) -> None:
    """Answers a client's requests until it plays, and then reads what else it sends."""
    sets = ",".join(base64.b64encode(unit).decode() for unit in keyframe[:2])
    media = f"m=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=fmtp:96 packetization-mode=1;sprop-parameter-sets={sets}"
    description = f"v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=camera\r\nt=0 0\r\n{media}\r\na=control:video\r\n"
    with contextlib.suppress(OSError):
        while request := client.recv(4096).decode():
            body = description if request.startswith("DESCRIBE") else ""
            transport = "RTP/AVP/TCP;unicast;interleaved=0-1"
            headers = [*re.findall("CSeq: [0-9]+", request), "Session: 1", f"Transport: {transport}"]
            client.sendall("\r\n".join(["RTSP/1.0 200 OK", *headers, f"Content-Length: {len(body)}", "", body]).encode())
            if request.startswith("PLAY"):
                joining.append(client)
                break
        while client.recv(4096):
            pass


def serve(listener: socket.socket, pictures: list[Picture]) -> None:
    joining: list[socket.socket] = []
    playing: list[socket.socket] = []

    def accept() -> None:
        while True:
            threading.Thread(target=greet, args=(listener.accept()[0], pictures[0], joining), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    sequence = itertools.count()
    start = time.monotonic()
    for number, picture in enumerate(itertools.cycle(pictures)):
        parts = [payload for unit in picture for payload in payloads(unit)]
        packets = bytearray()
        for place, payload in enumerate(parts, 1):
            kind = 96 | (place == len(parts)) << 7
            header = (12 + len(payload), 0x80, kind, next(sequence) % 2**16, number * 90000 // FPS, 1)
            packets += b"$\0" + struct.pack(">HBBHII", *header) + payload
        time.sleep(max(0, start + number / FPS - time.monotonic()))
        while joining and number % GOP == 0:
            playing.append(joining.pop())
        for client in list(playing):
            try:
                client.sendall(packets)
            except OSError:
                playing.remove(client)


def take(tap: vidlane.Tap, arrivals: list[tuple[float, float]]) -> None:
    for frame in tap:
        arrivals.append((frame.times[0], time.time()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("footage")
    parser.add_argument("--cameras", type=int, default=64)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    arguments = parser.parse_args()
    listener = socket.create_server(("127.0.0.1", 0), backlog=arguments.cameras)
    url = f"rtsp://127.0.0.1:{listener.getsockname()[1]}/stream"
    multiprocessing.Process(target=serve, args=(listener, encode(arguments.footage)), daemon=True).start()

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        cameras, taps = [], []
        arrivals: list[list[tuple[float, float]]] = [[] for _ in range(arguments.cameras)]
        for number, own in enumerate(arrivals):
            cameras.append(stack.enter_context(vidlane.Camera(url, folder, name=f"cam{number}", device=arguments.device)))
            # The frames that come while its decoder opens arrive in one burst.
            taps.append(cameras[-1].tap(size=(640, 360), device=arguments.device, queue_depth=8 * FPS))
            threading.Thread(target=take, args=(taps[-1], own), daemon=True).start()
        opened = time.time()
        while not all(own and own[-1][1] - own[-1][0] < 1 for own in arrivals):
            if time.time() > opened + 60:
                sys.exit(f"the taps never caught up: {cameras[-1].stats}")
            time.sleep(0.1)
        start, cpu = time.time(), time.process_time()
        time.sleep(arguments.seconds)
        cores = (time.process_time() - cpu) / (time.time() - start)
        time.sleep(1)
        stats = [camera.close() for camera in cameras]

    windows = [[came - taken for taken, came in own if 0 <= taken - start < arguments.seconds] for own in arrivals]
    delays = sorted(1000 * delay for window in windows for delay in window)
    fewest = min(map(len, windows))
    missed = sum(it.dropped + it.failed + it.lost + it.connections - 1 for it in stats) + sum(it.dropped for it in taps)
    print(f"{len(stats)} cameras, decoded with {', '.join(sorted({str(it.decoder) for it in stats}))}")
    print(f"all taps had caught up after {start - opened:.1f} s")
    print(f"{sum(it.encoded for it in stats)} frames recorded, and {missed} missed by a recording or a tap")
    print(f"each tap gave at least {fewest} frames in {arguments.seconds} s")
    print(f"from a frame's time to its RGB: p50 {delays[len(delays) // 2]:.0f} ms, p99 {delays[-len(delays) // 100]:.0f} ms")
    print(f"{cores:.2f} cores (target: at most {MOST_CORES})")
    return int(missed > 0 or fewest < FPS * arguments.seconds - 1 or cores > MOST_CORES)


if __name__ == "__main__":
    sys.exit(main())
