import asyncio
import traceback

import pytest

from counterfoil.credentials.cache import HeaderCache, Issued
from counterfoil.credentials.interface import CredentialError


class Supplier:
    """Answers when the test says, on a clock that the test moves."""

    def __init__(self, **options):
        self.now = 0.0
        self.reasons = []
        self.asked = asyncio.Queue()
        self.cache = HeaderCache("desk", self.issue, clock=lambda: self.now, **options)

    async def issue(self, reason):
        self.reasons.append(reason)
        answer = asyncio.get_running_loop().create_future()
        self.asked.put_nowait(answer)
        return await answer

    async def fetching(self):
        task = asyncio.create_task(self.cache.fetch())
        return task, await self.asked.get()

    async def supply(self, token, ttl_s=None):
        task, answer = await self.fetching()
        answer.set_result(Issued({"Authorization": token}, ttl_s))
        return await task


async def test_each_refresh_has_its_reason():
    supplier = Supplier(ttl_s=60)
    assert supplier.cache.current() is None
    await supplier.supply("a")
    supplier.now = 60
    supplier.cache.rejected(await supplier.supply("b"), None)
    assert await supplier.supply("c") == {"Authorization": "c"}
    assert supplier.reasons == ["startup", "ttl-expired", "auth-failed"]


@pytest.mark.parametrize(
    ("configured", "returned", "lasts"), [(60, 10, 10), (60, 600, 60), (60, None, 60), (None, 5, 5)]
)
async def test_a_returned_lifetime_only_shortens(configured, returned, lasts):
    supplier = Supplier(ttl_s=configured)
    headers = await supplier.supply("a", returned)
    supplier.now = lasts - 0.5
    assert supplier.cache.current() is headers
    supplier.now = lasts
    assert supplier.cache.current() is None


async def test_callers_share_one_refresh_that_outlives_any_of_them():
    supplier = Supplier()
    first, answer = await supplier.fetching()
    others = asyncio.gather(*(supplier.cache.fetch() for _ in range(9)))
    first.cancel()
    await asyncio.wait([first])
    answer.set_result(Issued({"A": "1"}))
    assert await asyncio.wait_for(others, 30) == [{"A": "1"}] * 9
    assert supplier.reasons == ["startup"]


async def test_a_late_rejection_of_old_headers_keeps_the_new_ones():
    supplier = Supplier()
    old = await supplier.supply("a")
    supplier.cache.rejected(old, None)
    new = await supplier.supply("b")
    supplier.cache.rejected(old, None)
    assert supplier.cache.current() is new


async def test_a_rejection_counts_against_the_same_headers_issued_again():
    supplier = Supplier(ttl_s=10)
    old = await supplier.supply("a")
    supplier.now = 10
    await supplier.supply("a")
    supplier.cache.rejected(old, None)
    assert supplier.cache.current() is None


async def test_headers_rejected_during_their_renewal_are_not_handed_out_again():
    supplier = Supplier(ttl_s=10)
    old = await supplier.supply("a")
    supplier.now = 10
    task, answer = await supplier.fetching()
    supplier.cache.rejected(old, None)
    answer.set_result(Issued({"Authorization": "a"}))
    (await asyncio.wait_for(supplier.asked.get(), 30)).set_result(Issued({"Authorization": "b"}))
    assert await task == {"Authorization": "b"}


@pytest.mark.parametrize(
    ("fail", "words"),
    [
        (lambda answer: answer.set_exception(KeyError("canary")), "raised KeyError"),
        (lambda answer: answer.set_exception(CredentialError("signed out")), "signed out"),
        (lambda answer: answer.cancel(), "cancelled"),
        (lambda answer: answer.set_result(Issued({"A": "canary\r\nB: 1"})), "one line"),
        (lambda answer: answer.set_result(Issued({"A": "canary\u20ac"})), "ASCII"),
        (lambda answer: answer.set_result(Issued({"A": 1})), "text"),
        (lambda answer: answer.set_result(Issued({"A: canary": "1"})), "header name"),
        (lambda answer: answer.set_result(Issued({"Host": "canary"})), "set by the transport"),
        (lambda answer: answer.set_result(Issued({"A": "1", "a": "canary"})), "twice"),
        (lambda answer: answer.set_result(Issued({"A": "canary" * 11_000})), "64 KiB"),
        (lambda answer: answer.set_result(Issued({}, -1)), "lifetime"),
        (lambda answer: answer.set_result(Issued({}, float("nan"))), "lifetime"),
    ],
)
async def test_a_failed_refresh_is_explained_without_secrets_and_tried_again(fail, words):
    supplier = Supplier()
    task, answer = await supplier.fetching()
    fail(answer)
    with pytest.raises(CredentialError, match=f"server 'desk'.*{words}") as error:
        await task
    assert "canary" not in "".join(traceback.format_exception(error.value))
    assert await supplier.supply(" a\n") == {"Authorization": "a"}


async def test_a_supplier_that_hangs_is_given_up():
    supplier = Supplier(timeout_s=0.01)
    task, answer = await supplier.fetching()
    with pytest.raises(CredentialError, match=r"no answer came within 0\.01 s"):
        await task
    assert answer.cancelled()


async def test_headers_do_not_show_their_values():
    assert repr(await Supplier().supply("canary")) == "<headers Authorization>"
