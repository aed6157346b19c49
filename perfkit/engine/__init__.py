"""The engine: frames in, a model, results out. perfkit runs on it, and `export` copies it.

It needs only NumPy, OpenCV, PyAV and OpenVINO. Start reading at `pipeline`, which opens a `lane`
for each source. Lanes share a `predictor`. A `task` says how frames go in and results come out,
`steps`, `skipping`, `tracks`, `tiles` and `crops` work on those results, and `writers` saves them.
"""
