"""Where a benchmark's rows come from: the hub, a copy of it, or the publisher's folder."""
