"""The OpenVINO adapter."""

from perfkit.runtimes.openvino.compiling import OpenVINO

RUNTIME = OpenVINO()
