"""Reads /metrics."""


def scrape(client) -> dict[str, float]:
    return read_metrics(client.get("/metrics"))


def read_metrics(reply) -> dict[str, float]:
    """The value of each series, by its name and labels as they are written."""
    lines = reply.ok().body.decode().splitlines()
    samples = [line.rsplit(" ", 1) for line in lines if not line.startswith("#")]
    values = {series: float(value) for series, value in samples}
    assert len(values) == len(samples), "a series is listed twice"
    return values
