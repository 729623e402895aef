"""The latest untrimmed request of each conversation, in memory, from which the model can fetch what was cut."""

from ctxcli.serve.compression import Body


class RecentRequests:
    """Keeps up to `capacity` bytes, and always the newest request."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._requests: list[tuple[set[int], Body]] = []  # newest first

    def add(self, steps: list[int], body: Body) -> None:
        """`steps` has a hash of each of the request's steps. It replaces the requests whose steps it all has."""
        held, room = set(steps), self._capacity - len(body.data)
        kept = [(held, body)]
        for older_steps, older in self._requests:
            if not older_steps <= held and (room := room - len(older.data)) >= 0:
                kept.append((older_steps, older))
        self._requests = kept

    def newest_first(self) -> list[Body]:
        return [body for _, body in self._requests]
