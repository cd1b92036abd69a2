"""Speed and memory measurements. `docs/performance.md` gives the method and the figures."""
