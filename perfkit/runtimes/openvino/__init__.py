"""The OpenVINO adapter."""

from perfkit.runtimes.openvino.runtime import OpenVINO

RUNTIME = OpenVINO()
