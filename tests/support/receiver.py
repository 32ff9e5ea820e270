"""An HTTP server on loopback that keeps what is posted to it: a collector, or a webhook."""

import contextlib

from aiohttp import web

from tests.support.gateway import Feed


class Receiver:
    def __init__(self):
        self.url = ""
        self.posts = Feed()
        """Each is `(headers, body)`."""
        self.status = 200
        self.gate = None
        """An event. No post is answered until it is set."""

    async def _take(self, request):
        self.posts.add((request.headers, await request.read()))
        if self.gate is not None:
            await self.gate.wait()
        return web.Response(status=self.status)


@contextlib.asynccontextmanager
async def running_receiver():
    receiver, app = Receiver(), web.Application()
    app.router.add_post("/{path:.*}", receiver._take)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    receiver.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield receiver
    finally:
        await runner.cleanup()
