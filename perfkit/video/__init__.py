"""Frames in and out: decoding, colour, drawing and encoding."""
