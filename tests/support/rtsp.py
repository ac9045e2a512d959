"""GStreamer's RTSP server on loopback, with one stream: a camera that plays a clip, or a receiver that saves one.

It prints its port once it listens, and ends when its standard input does.
"""

import argparse
import os
import sys
import threading

import gi  # type: ignore[import-not-found]

gi.require_version("Gst", "1.0")
gi.require_version("GstRtsp", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtsp, GstRtspServer  # type: ignore[import-not-found]  # noqa: E402

LOOPBACK = "127.0.0.1"
SOUND_PAYLOADERS = {"aac": "rtpmp4gpay pt=97", "alaw": "rtppcmapay"}


def camera(clip: str, sound: str | None) -> str:
    launch = f'filesrc location="{clip}" ! matroskademux name=clip'
    launch += " clip.video_0 ! queue ! rtph264pay name=pay0 pt=96 config-interval=-1"
    return launch + (f" clip.audio_0 ! queue ! {SOUND_PAYLOADERS[sound]} name=pay1" if sound else "")


def receiver(file: str, sound: str | None) -> str:
    launch = "rtph264depay name=depay0 ! video/x-h264,stream-format=byte-stream,alignment=au"
    launch += f' ! filesink location="{file}" append=true buffer-mode=unbuffered async=false'
    return launch + (" rtpmp4gdepay name=depay1 ! fakesink async=false" if sound else "")


def end_with_input() -> None:
    sys.stdin.read()
    os._exit(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=["camera", "receiver"])
    parser.add_argument("file", help="a camera's H.264 in Matroska, or the bare H.264 that a receiver appends to")
    parser.add_argument("--port", default="0")
    parser.add_argument("--sound", choices=SOUND_PAYLOADERS)
    parser.add_argument("--login", nargs=2, metavar=("USER", "PASSWORD"))
    args = parser.parse_args()

    Gst.init(None)
    server = GstRtspServer.RTSPServer(address=LOOPBACK, service=args.port)
    factory = GstRtspServer.RTSPMediaFactory()
    if args.role == "camera":
        factory.set_launch(f"( {camera(args.file, args.sound)} )")
    else:
        factory.set_launch(f"( {receiver(args.file, args.sound)} )")
        factory.set_transport_mode(GstRtspServer.RTSPTransportMode.RECORD)
    udp_ports = GstRtspServer.RTSPAddressPool()
    udp_ports.add_range(LOOPBACK, LOOPBACK, 20000, 30000, 0)
    factory.set_address_pool(udp_ports)

    if args.login:
        token = GstRtspServer.RTSPToken()
        token.set_string("media.factory.role", "user")
        auth = GstRtspServer.RTSPAuth()
        auth.set_supported_methods(GstRtsp.RTSPAuthMethod.DIGEST)
        auth.add_digest(*args.login, token)
        server.set_auth(auth)
        rights = "user, media.factory.access=true, media.factory.construct=true"
        factory.add_role_from_structure(Gst.Structure.new_from_string(rights))

    server.get_mount_points().add_factory("/stream", factory)
    if not server.attach(None):
        sys.exit(f"can't listen on port {args.port}")
    print(server.get_bound_port(), flush=True)
    threading.Thread(target=end_with_input, daemon=True).start()
    GLib.MainLoop().run()


if __name__ == "__main__":
    main()
