"""The `Store` in etcd, through its JSON gateway. Whoever holds the leased `leader` key is in charge.

A controller that cannot reach etcd can store nothing. It stays in charge of failovers and repairs all the
same, where the rewriters and the switch would refuse it as soon as another had taken over.
"""

import asyncio
import base64
import time
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import quote, unquote

import aiohttp

from chainfold.common.errors import ChainfoldError
from chainfold.controller.config.addresses import Address, Identity

LEASE_S, RENEW_S, POLL_S = 3, 0.5, 0.2
# Of a build or a record in one value. etcd takes at most 1.5 MiB in a request.
_PIECE_BYTES = 1 << 19


def _base64(data: str | bytes) -> str:
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


class EtcdStore:
    def __init__(
        self,
        members: Sequence[Address],
        prefix: str,
        identity: Identity | None,
        own_name: str,
        fenced: bool,
    ) -> None:
        """`fenced` says that the switch refuses an older controller once it has met a newer one."""
        self._fenced = fenced
        self.leader: str | None = None
        self._members = [(member, member.client_context(identity)) for member in members]
        self._prefix = prefix
        self._own_name = own_name
        self._lease = ""
        self._renewed = 0.0

    async def _call(self, path: str, request: dict[str, Any], seconds: float = 5) -> Any:
        reason: object = ""
        for member, context in list(self._members):
            try:
                async with self._session.post(
                    f"{member.url}/v3/{path}",
                    json=request,
                    ssl=context or True,
                    timeout=aiohttp.ClientTimeout(seconds),
                ) as response:
                    answer = await response.json(content_type=None)
                    if response.status == 200:
                        return answer
                    reason = answer["message"]
            except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError) as error:
                reason = str(error) or "it does not answer"
            self._members.sort(key=lambda item: item[0] == member)  # Try it last from now on.
        cause = f"the state cannot be kept in etcd: {reason}"
        raise ChainfoldError(None, cause, "check that etcd runs and has room")

    def _key(self, name: str) -> str:
        return _base64(self._prefix + name)

    def _key_range(self, name: str) -> dict[str, str]:
        return {"key": self._key(f"{name}/"), "range_end": self._key(f"{name}0")}

    async def _claim(self) -> bool:
        leader = self._key("leader")
        if held := (await self._call("kv/range", {"key": leader}, 1)).get("kvs"):
            self.leader = base64.b64decode(held[0].get("value", "")).decode(errors="replace")
            return False
        self._renewed = time.monotonic()
        self._lease = (await self._call("lease/grant", {"TTL": LEASE_S}, 1))["ID"]
        claim = {
            "compare": [{"key": leader, "target": "CREATE", "create_revision": 0}],
            "success": [
                {
                    "request_put": {
                        "key": leader,
                        "value": _base64(self._own_name),
                        "lease": self._lease,
                    }
                }
            ],
        }
        return bool((await self._call("kv/txn", claim, 1)).get("succeeded"))

    @asynccontextmanager
    async def in_charge(self) -> AsyncIterator[None]:
        async with aiohttp.ClientSession() as self._session:
            while not await self._claim():
                await asyncio.sleep(POLL_S)
            self.leader = None
            try:
                yield
            finally:
                with suppress(ChainfoldError):  # So that a standby need not wait.
                    await self._call("lease/revoke", {"ID": self._lease}, 1)

    async def lost(self) -> None:
        while self._fenced or time.monotonic() < self._renewed + LEASE_S:
            asked = time.monotonic()
            with suppress(ChainfoldError):
                answer = await self._call("lease/keepalive", {"ID": self._lease}, 2 * RENEW_S)
                if "result" in answer and not int(answer["result"].get("TTL", 0)):
                    return
                if "result" in answer:
                    self._renewed = asked
            await asyncio.sleep(RENEW_S)

    async def _values(self, request: dict[str, str]) -> bytes | None:
        found = (await self._call("kv/range", request)).get("kvs", [])
        return b"".join(base64.b64decode(item.get("value", "")) for item in found) or None

    async def load(self) -> bytes | None:
        return await self._values({"key": self._key("state")})

    async def read(self, name: str) -> bytes | None:
        return await self._values(self._key_range(f"builds/{name}"))

    async def _write(self, kind: str, request: dict[str, str]) -> None:
        ours = {"key": self._key("leader"), "target": "LEASE", "lease": self._lease}
        answer = await self._call("kv/txn", {"compare": [ours], "success": [{kind: request}]})
        if not answer.get("succeeded"):
            cause = "this controller has lost its lease in etcd"
            raise ChainfoldError(None, cause, "ask the one in charge")

    async def save(
        self, state: bytes, added: Mapping[str, bytes], removed: Collection[str]
    ) -> None:
        for name, data in added.items():
            await self._write("request_delete_range", self._key_range(f"builds/{name}"))
            for start in range(0, len(data), _PIECE_BYTES):
                key = self._key(f"builds/{name}/{start:010}")
                await self._write(
                    "request_put",
                    {"key": key, "value": _base64(data[start : start + _PIECE_BYTES])},
                )
        await self._write("request_put", {"key": self._key("state"), "value": _base64(state)})
        with suppress(ChainfoldError):
            for name in removed:
                await self._write("request_delete_range", self._key_range(f"builds/{name}"))

    async def journals(self) -> dict[str, dict[int, bytes]]:
        found: dict[str, dict[int, bytes]] = {}
        for item in (await self._call("kv/range", self._key_range("journals"), 30)).get("kvs", []):
            name, number, start = base64.b64decode(item["key"]).decode().split("/")[-3:]
            records = found.setdefault(unquote(name), {})
            before = records.setdefault(int(number), b"")
            if len(before) == int(start):  # Without its first piece, a record stays empty.
                records[int(number)] += base64.b64decode(item.get("value", ""))
        return found

    def _record_key(self, journal: str, number: int, start: int = 0) -> str:
        return self._key(f"journals/{quote(journal, safe='')}/{number:015}/{start:010}")

    async def append(self, journal: str, number: int, record: bytes) -> None:
        """The first piece is written last, and so shows that the record is whole."""
        for start in reversed(range(0, len(record), _PIECE_BYTES)):
            key, piece = self._record_key(journal, number, start), record[start:][:_PIECE_BYTES]
            await self._write("request_put", {"key": key, "value": _base64(piece)})

    async def trim(self, journal: str, first_kept: int) -> None:
        first, end = self._record_key(journal, 0), self._record_key(journal, first_kept)
        await self._write("request_delete_range", {"key": first, "range_end": end})
