"""Frames in and out: decoding, colour, drawing and encoding."""

from perfkit.errors import point_to

point_to(__name__, "pk.run_video(video, model)")
