"""The server has no setting for Google's addresses."""

import gc
import os
import re

import httplib2
from googleapiclient.schema import Schemas

_request = httplib2.Http.request


def _on_loopback(self, uri, *args, **options):
    return _request(self, re.sub("^https://[^/]+", os.environ["STAND_IN"], uri), *args, **options)


httplib2.Http.request = _on_loopback

# Most of each call's time goes on docstrings that nobody reads, and on collecting them afterwards.
Schemas.prettyPrintByName = Schemas.prettyPrintSchema = lambda *_: ""
gc.collect = lambda *_: 0
