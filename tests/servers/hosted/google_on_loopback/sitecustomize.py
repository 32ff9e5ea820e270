"""The server has no setting for Google's addresses."""

import os
import re

import httplib2

_request = httplib2.Http.request


def _on_loopback(self, uri, *args, **options):
    return _request(self, re.sub("^https://[^/]+", os.environ["STAND_IN"], uri), *args, **options)


httplib2.Http.request = _on_loopback
