"""What watches a script from inside its own interpreter, and from inside those of its children.

These files use only the standard library of Python 3.8. They are loaded under another name, by
`boot/sitecustomize.py`, and so import one another by relative names. They observe, and do not
judge: `experiments/diagnose/script` reads their events.
"""
