"""Reads a server's metrics as Prometheus would."""

import urllib.request

from prometheus_client.parser import text_string_to_metric_families


def scrape(address):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{address}/metrics") as reply:
        families = list(text_string_to_metric_families(reply.read().decode()))
    return {(s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples}
