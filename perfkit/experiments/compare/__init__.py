"""Whether B is faster than A: for runs, models, configs, callables and scripts."""
