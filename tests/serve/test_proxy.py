"""What reaches the provider and what comes back, when all goes well and when it does not."""

import asyncio
import gzip
import http.client
import json
import random
import signal
import threading
import zlib
from contextlib import closing
from pathlib import Path

import brotli
import pytest

from ctxcli.core.errors import CtxError
from ctxcli.core.markers import digest
from ctxcli.live import LiveConversations
from ctxcli.serve.apis import Body, TooLarge, route_of, smaller_budget, zstd
from ctxcli.serve.guards import check_token
from tests.builders import user
from tests.serve.conftest import CHAT, PATHS, body, streaming, text, wait_for
from tests.serve.provider import SlowStream, answer, open_stream

KEY = "sk-secret-0123456789"
COMPRESSORS = {"gzip": gzip.compress, "deflate": zlib.compress, "br": brotli.compress, "zstd": zstd.compress}


@pytest.mark.parametrize("api", PATHS)
def test_what_is_sent_is_what_trim_prints(ctx, serve, provider, api):
    proxy, request = serve("--max-tokens", 1500, "--pin", "order=XG1"), body(api)
    reply = proxy.ask(PATHS[api], request)
    model = ["-m", "gemini-2.5-flash"] if api == "gemini" else []
    printed = ctx("trim", "--max-tokens", 1500, "--pin", "order=XG1", "--stable", *model, stdin=request).json
    assert (reply.status, provider.received[0].json) == (200, printed)
    assert int(reply.headers["x-ctx-tokens"]) <= 1500 < int(reply.headers["x-ctx-tokens-before"])
    own = proxy.ask("/ctx/trim" + "?model=gemini-2.5-flash" * bool(model), request)
    assert (json.loads(own.data), own.headers["x-ctx-tokens"]) == (printed, reply.headers["x-ctx-tokens"])
    assert len(provider.received) == 1


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("turns", [0, 20])
def test_the_new_question_is_sent_whole_even_over_the_budget(serve, provider, api, turns):
    request, question = body(api, turns=turns + 1), text("contract", 3000)
    data = json.dumps(request).replace(text((0, turns)), question).encode()
    assert serve("--max-tokens", 1500, "--strict").ask(PATHS[api], data).status == 200
    assert question.encode() in provider.received[0].data and len(provider.received[0].data) <= len(data) - 500 * turns


def test_a_question_beyond_the_window_is_shortened_with_a_warning(serve, provider):
    Path("ctx.toml").write_text("[models.tiny]\nwindow = 4000\n")
    proxy = serve("--max-tokens", 1500)
    reply = proxy.ask(CHAT, body(model="tiny", messages=[{"role": "user", "content": text("contract", 6000)}]))
    assert 1500 < int(reply.headers["x-ctx-tokens"]) < 4000 and proxy.said("warning")


def test_the_settings_file_counts(ctx, serve, provider):
    Path("ctx.toml").write_text('max_tokens = 1500\nstrategy = "tokens"\nstable = false\n')
    serve().ask(CHAT, body())
    assert provider.received[0].json == ctx("trim", stdin=body()).json != ctx("trim", "--stable", stdin=body()).json


def test_the_path_says_which_api_a_claude_model_is_called_through(serve, provider):
    request = body(model="claude-sonnet-4-5")
    assert serve("--max-tokens", 1500, "-s", "summary", "--summary-role", "system").ask(CHAT, request).status == 200
    assert provider.received[0].json["messages"][0]["role"] == "system"


def test_geminis_window_comes_from_the_path(serve, provider):
    Path("ctx.toml").write_text("[models.tiny]\nwindow = 2000\n")
    assert int(serve().ask("/v1beta/models/tiny:generateContent", body("gemini")).headers["x-ctx-tokens"]) < 2000
    assert not provider.rejected


@pytest.mark.parametrize(
    ("method", "target"),
    [("POST", f"{CHAT}?a=%2f+b&a=%E4%B8%AD"), ("POST", "/v1/messages/batches"), ("DELETE", "//v1/a%2Fb/%7e")],
)
def test_all_else_passes_through_as_it_came(serve, provider, method, target):
    data = json.dumps(body(turns=1 if CHAT in target else 21), indent=3).encode()
    headers = {"Authorization": f"Bearer {KEY}", "anthropic-beta": "a,b", "Accept-Encoding": "gzip"}
    provider.script += [answer(429, b"slow down", Retry_After="7", Set_Cookie="a=b")] * 2
    proxy = serve("--max-tokens", 1500)
    for _ in range(2):  # the second would show a cookie that was kept
        reply = proxy.ask(target, data, {**headers, "Connection": "x-hop", "x-hop": "1"}, method)
        got = provider.received[-1]
        assert (got.method, got.target, got.data) == (method, target, data)
        assert dict(got.headers) == {**headers, "Host": provider.url[7:], "Content-Length": str(len(data))}
        assert (reply.status, reply.data, reply.headers["Retry-After"]) == (429, b"slow down", "7")


def test_only_requests_for_a_reply_are_trimmed():
    others = ["/v1/threads/t/messages", "/v1/responses/resp_1", "/v1/messages/batches", "/v1beta/models/m:embedContent"]
    assert not any(map(route_of, others))
    assert route_of("/openai/deployments/mine/chat/completions").format == "openai-chat"
    assert route_of("/v1/projects/p/locations/l/publishers/google/models/m%3AstreamGenerateContent").model == "m"


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_compressed_bodies(ctx, serve, provider, encoding):
    proxy, compress = serve("--max-tokens", 1500, "--log", "logs"), COMPRESSORS[encoding]
    headers = {"Content-Encoding": encoding}
    completion = {"choices": [{"message": {"content": "Hi"}}], "usage": {"prompt_tokens": 777, "completion_tokens": 1}}
    packed, short = compress(json.dumps(completion).encode()), compress(json.dumps(body(turns=1, seed=1)).encode())
    provider.script += [answer(data=packed, Content_Encoding=encoding)] * 2
    assert proxy.ask(CHAT, short, headers).data == packed
    proxy.ask(CHAT, compress(json.dumps(body()).encode()), headers)
    small, large = provider.received
    assert (small.data, small.headers["Content-Encoding"]) == (short, encoding)
    assert len(large.json["messages"]) < 21 and "Content-Encoding" not in large.headers
    assert ctx("count", "logs", "--by", "model", "--json").json["input_tokens"] == 2 * 777


def test_a_slow_stream_is_relayed_as_it_comes(serve, provider):
    with streaming(serve(), provider, stream := SlowStream()) as reply:
        stream.go_on.set()
        assert reply.read() == b"data: 2\n\n"


def test_a_client_that_hangs_up_cancels_the_call(serve, provider):
    proxy, cancelled = serve(), threading.Event()
    with streaming(proxy, provider, stream := SlowStream()):
        pass
    assert stream.cancelled.wait(30) and proxy.said("hung up")

    async def thinking(request):
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    provider.script.append(thinking)
    with closing(proxy.open(CHAT, body())):
        wait_for(lambda: not provider.script)
    assert cancelled.wait(30)


def test_a_stream_that_breaks_off_does_not_look_complete(serve, provider):
    proxy = serve()
    with streaming(proxy, provider, stream := SlowStream(break_off=True)) as reply:
        stream.go_on.set()
        with pytest.raises(http.client.IncompleteRead):
            reply.read()
    assert proxy.said("broke off")


def test_a_trim_holds_up_no_stream(serve, provider, monkeypatch):
    proxy, trimming, done = serve(), threading.Event(), threading.Event()
    with streaming(proxy, provider, stream := SlowStream()) as reply:
        monkeypatch.setattr(LiveConversations, "trim", lambda *_: trimming.set() or done.wait(30))
        with closing(proxy.open(CHAT, body())):
            assert trimming.wait(30)
            stream.go_on.set()
            assert reply.read() == b"data: 2\n\n"
            done.set()


@pytest.mark.parametrize(
    ("flags", "data", "reason", "status"),
    [
        ([], b'{"messages": [', "cannot be read as JSON", 400),
        ([], b"[1]", "has no 'messages'", 400),
        ([], {"model": "gpt-4o", "messages": [{"role": 5}]}, "role", 400),
        ([], body(model="my-own"), "no budget", 400),
        (
            ["--max-tokens", 5],
            body(messages=[{"role": "system", "content": text(0)}, user("Hi")]),
            "what must stay",
            400,
        ),
        (["--memory", "memory.db"], body(user="priya"), "memory.db", 503),
    ],
)
def test_it_fails_open_unless_strict(ctx, serve, provider, flags, data, reason, status):
    proxy, strict = serve(*flags, "--log", "logs"), serve(*flags, "--strict")
    Path("memory.db").unlink(missing_ok=True)
    Path("memory.db").mkdir()
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    refusal = strict.ask(CHAT, data)
    assert refusal.status == status and reason in json.loads(refusal.data)["error"]["message"]
    provider.script.append(answer(418))
    assert proxy.ask(CHAT, data).status == 418
    assert [one.data for one in provider.received] == [data]
    assert reason in proxy.said("sent as it came")[0]
    proxy.ask(CHAT, body(seed=1))
    assert ctx("count", "logs").status == 0


def test_it_fails_open_when_the_summarizer_is_down(serve, provider):
    provider.script.append(answer(500, x_should_retry="false"))
    proxy = serve("--max-tokens", 1500, "-s", "summary", "--summarizer", "gpt-4o-mini", "--base-url", provider.url)
    assert proxy.ask(CHAT, body()).status == 200
    assert provider.received[-1].json == body() and "no summary" in proxy.said("sent as it came")[0]


def test_summaries_go_straight_to_the_upstream_if_the_base_url_names_the_proxy(serve, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:0/v1")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    serve("--max-tokens", 1500, "-s", "summary", "--summarizer", "gpt-4o-mini").ask(CHAT, body())
    assert (provider.received[0].target, provider.received[0].json["model"]) == (CHAT, "gpt-4o-mini")


def test_it_fails_open_on_a_fault_of_its_own(serve, provider, monkeypatch):
    proxy = serve("--max-tokens", 1500)
    monkeypatch.setattr(LiveConversations, "trim", lambda *_: 1 / 0)
    assert proxy.ask(CHAT, body()).status == 200
    assert provider.received[0].json == body() and proxy.said("ZeroDivisionError")


def test_an_unreachable_upstream_is_a_502_in_the_providers_shape(serve, provider):
    proxy = serve()
    provider.stop()
    replies = {api: proxy.ask(f"{path}?key={KEY}", body(api, turns=1)) for api, path in PATHS.items()}
    assert all(reply.status == 502 and KEY.encode() not in reply.data for reply in replies.values())
    errors = {api: json.loads(reply.data) for api, reply in replies.items()}
    assert errors["chat"]["error"]["type"] == errors["responses"]["error"]["type"] == "server_error"
    assert (errors["anthropic"]["type"], errors["anthropic"]["error"]["type"]) == ("error", "api_error")
    assert (errors["gemini"]["error"]["code"], errors["gemini"]["error"]["status"]) == (502, "UNAVAILABLE")


@pytest.mark.parametrize("api", PATHS)
def test_a_request_that_is_too_long_for_the_provider_is_trimmed_further_once(serve, provider, api):
    proxy, provider.window = serve(), 5000 if api == "responses" else 2500  # its error gives no figures
    reply = proxy.ask(PATHS[api], body(api))
    assert (reply.status, len(provider.received)) == (200, 2)
    assert int(reply.headers["x-ctx-tokens"]) < int(reply.headers["x-ctx-tokens-before"])
    assert (proxy.ask(PATHS[api], body(api, turns=23)).status, len(provider.received)) == (200, 3)
    provider.script += [answer(400, b"prompt is too long"), answer(400, b"prompt is too long, still")]
    reply = proxy.ask(PATHS[api], other := body(api, seed=1))
    assert (reply.status, reply.data, len(provider.received)) == (400, b"prompt is too long, still", 5)
    assert provider.received[3].json == other


def test_status_413_means_too_long_whatever_it_says(serve, provider):
    provider.script.append(answer(413, b""))
    assert serve().ask(CHAT, body()).status == 200
    assert len(provider.received[1].data) < 0.7 * len(provider.received[0].data)


def _event(type, **fields):
    return f"event: {type}\ndata: {json.dumps({'type': type, **fields})}\n\n".encode()


_TOO_LONG = {"code": "context_length_exceeded", "message": "Your input exceeds the context window of this model."}
_CREATED = _event("response.created", response={"error": None, "instructions": "Explain context_length_exceeded."})


@pytest.mark.parametrize(
    ("rest", "calls"),
    [
        (_event("error", error=_TOO_LONG), 2),
        (_event("error", **_TOO_LONG), 2),
        (_event("response.in_progress") + _event("response.failed", response={"error": _TOO_LONG}), 2),
        (_event("response.failed", response={"error": {"code": "busy"}, "instructions": "prompt is too long"}), 1),
        (_event("response.output_text.delta", delta="prompt is too long") + _event("error", **_TOO_LONG), 1),
        (b"", 1),
    ],
)
def test_a_responses_stream_that_opens_with_too_long_is_tried_again(serve, provider, rest, calls):
    async def stream(request):
        response = await open_stream(request)
        for chunk in (_CREATED[:9], _CREATED[9:] + rest[:30], rest[30:]):
            await response.write(chunk)
            await asyncio.sleep(0.005)
        return response

    provider.script.append(stream)
    reply = serve().ask(PATHS["responses"], body("responses", stream=True))
    assert len(provider.received) == calls
    assert reply.data == _CREATED + rest if calls == 1 else b"completed" in reply.data and b"exceed" not in reply.data


def test_a_responses_stream_is_held_back_only_briefly(serve, provider, monkeypatch):
    monkeypatch.setattr("ctxcli.serve.upstream._OPENING_WAIT_SECONDS", 0.05)

    async def thinking(request):
        await (await open_stream(request)).write(_CREATED)
        await asyncio.sleep(60)

    provider.script.append(thinking)
    with closing(serve().open(PATHS["responses"], body("responses"))) as connection, connection.getresponse() as reply:
        assert reply.read(len(_CREATED)) == _CREATED


@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
def test_every_frame_of_a_compressed_body_is_read(encoding):
    frames = [b"", b"a" * 100_000, random.Random(0).randbytes(40_000), b"end"]
    compressed = Body(b"".join(map(COMPRESSORS[encoding], frames)), encoding)
    assert compressed.decompressed(140_003) == b"".join(frames)
    with pytest.raises(TooLarge):
        compressed.decompressed(140_002)


@pytest.mark.parametrize(
    ("error", "tokens", "budget"),
    [
        ("prompt is too long: 20,000 tokens \\u003e 10,000 maximum", 10_000, 4096),
        ("input length and `max_tokens` exceed context limit: 10000 + 7000 > 12000", 10_000, 4096),
        ("maximum context length is 9000 tokens. You requested 14000 tokens (4000 in the completion)", 10_000, 3072),
        ("request (8192 tokens) exceeds the available context size (4096 tokens)", 10_000, 4096),
        ("request (8192 tokens) exceeds the available context size (4096 tokens)", None, 2560),
        ("Your request exceeded model token limit: 4096 (requested: 8192)", 10_000, 4096),
        ("The input (8192 tokens) is longer than the model's context length (4096 tokens).", 10_000, 4096),
        ("prompt token count of 8192 exceeds the limit of 4096", 10_000, 4096),
        ("Input length (8192) exceeds model's maximum context length (4096).", 10_000, 4096),
        ("Prompt contains 8192 tokens, too large for model with 4096 maximum context length", 10_000, 4096),
        ("Input validation error: `inputs` must have less than 4096 tokens. Given: 8192", 10_000, 4096),
        ("`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 8192 `inputs` tokens", 10_000, 4096),
        ("tokens to keep from the initial prompt is greater than the context length", 10_000, 6144),
        ("invalid params, context window exceeds limit", 10_000, 6144),
        ("Please reduce the length of the messages or completion.", 10_000, 6144),
        ("Prompt exceeds max length", 10_000, 6144),
        ("Input length 8192 exceeds the maximum allowed input length of 4096 tokens.", 10_000, 4096),
        ("This model's maximum prompt length is 4096 but the request contains 8192 tokens", 10_000, 4096),
        ("This endpoint's maximum context length is 4096 tokens. However, you requested about 8192", 10_000, 4096),
        ("Prompt has 8192 tokens, but the configured context size is 4096 tokens", 10_000, 4096),
        ("Range of input length should be [1, 4096]", 10_000, 2560),
        ("Input is too long for requested model.", 10_000, 6144),
        ("Prompt too long", 10_000, 6144),
        ("You have exceeded your daily token limit", 10_000, None),
        ("tools: 200 exceeds the limit of 128", 10_000, None),
        ("context_length_exceeded", 10_000, 6144),
        ("context_length_exceeded", None, None),
        ("Request too large for gpt-4o on tokens per min: Limit 30000, Requested 40000", 10_000, None),
        ("max_tokens is too large: 50000", 10_000, None),
    ],
)
def test_the_second_budget_follows_the_errors_figures(error, tokens, budget):
    assert smaller_budget(error, tokens) == budget


def test_memory_is_that_of_the_requests_own_user(serve, provider):
    proxy = serve("--memory", "memory.db")
    said = [{"role": "user", "content": "My order number is XG20240987."}]
    proxy.ask(CHAT, {"model": "gpt-4o", "user": "priya", "messages": said})
    asked = [{"role": "user", "content": "Where is my order?"}]
    proxy.ask(PATHS["anthropic"], body("anthropic", messages=asked, metadata={"user_id": "priya"}))
    proxy.ask(CHAT, body(messages=asked, user="wei"))
    proxy.ask(CHAT, body(messages=asked))
    assert [b"XG20240987" in one.data for one in provider.received] == [True, True, False, False]
    assert not any("sent as it came" in line for line in proxy.lines)


@pytest.mark.parametrize(
    "refusal", [answer(401), answer(500), answer(200, b'{"error": {"message": "Bad key"}}'), answer(200, b"<html>")]
)
def test_memory_is_written_only_after_the_provider_has_answered(serve, provider, refusal):
    proxy = serve("--memory", "memory.db")
    provider.script.append(refusal)
    proxy.ask(CHAT, body(user="priya", messages=[{"role": "user", "content": "My order number is XG20240987."}]))
    proxy.ask(CHAT, body(user="priya", messages=[{"role": "user", "content": "Where is my order?"}]))
    assert b"XG20240987" not in provider.received[-1].data


def test_with_a_token_only_its_holders_are_served_and_it_goes_no_further(serve, provider, monkeypatch):
    monkeypatch.setenv("CTX_TOKEN", "sesame")
    proxy = serve("--memory", "memory.db")
    for target in (CHAT, "/ctx/trim", "/ctx/stats", "/ctx/metrics", "/v1/models"):
        for headers in ({}, {"x-ctx-token": "sesam"}, {"x-ctx-token": "é"}):
            assert proxy.ask(target, body(turns=1), headers).status == 401
    assert not provider.received and proxy.ask("/ctx/health", method="GET").status == 200
    assert proxy.ask(CHAT, body(turns=1), {"X-Ctx-Token": "sesame"}).status == 200
    assert "sesame" not in str(provider.received[0].headers) + "".join(proxy.lines)


def test_memory_off_loopback_needs_a_token():
    with pytest.raises(CtxError, match="needs --token"):
        check_token(None, "0.0.0.0", has_memory=True)
    with pytest.raises(CtxError, match="not empty"):
        check_token("", "127.0.0.1", has_memory=False)
    for token, host, has_memory in (("sesame", "0.0.0.0", True), (None, "::1", True), (None, "0.0.0.0", False)):
        check_token(token, host, has_memory)


def test_ctx_serve_gives_nobody_the_originals(serve):
    proxy = serve("--max-tokens", 1500)
    proxy.ask(CHAT, body())
    assert proxy.ask(f"/ctx/show?ref={digest(body()['messages'][0]['content'])}", method="GET").status == 404


@pytest.mark.parametrize(
    ("api", "path"),
    [
        ("anthropic", "/v1/messages/count_tokens"),
        ("responses", "/v1/responses/input_tokens"),
        ("gemini", "/v1beta/models/gemini-2.5-flash:countTokens"),
    ],
)
def test_tokens_are_counted_for_what_would_be_sent(serve, provider, api, path):
    proxy, request = serve("--max-tokens", 1500, "--log", "logs"), body(api)
    provider.script.append(answer(200, b'{"input_tokens": 7}'))
    proxy.ask(path, {name: value for name, value in request.items() if name != "max_tokens"})
    assert not list(Path("logs").iterdir())
    proxy.ask(PATHS[api], request)
    counted, sent = (one.json for one in provider.received)
    assert sent != request and counted == {name: value for name, value in sent.items() if name != "max_tokens"}


@pytest.mark.parametrize(("path", "last"), [("/compact", []), ("", [{"type": "compaction_trigger"}])])
def test_a_request_to_compact_is_sent_whole_and_its_usage_is_logged(ctx, serve, provider, path, last):
    proxy, request = serve("--max-tokens", 1500, "--log", "logs"), body("responses")
    request["input"] += last
    output = [{"type": "compaction", "id": "cmp_1", "encrypted_content": "abc"}]
    reply = {"object": "response.compaction", "output": output, "usage": {"input_tokens": 777, "output_tokens": 9}}
    provider.script.append(answer(200, json.dumps(reply).encode()))
    proxy.ask(PATHS["responses"] + path, request)
    assert provider.received[0].json == request
    assert ctx("count", "logs", "--by", "model", "--json").json["input_tokens"] == 777


def test_a_client_that_leaves_after_the_last_event_has_not_hung_up(serve, provider):
    last = _event("response.completed", response={"output": [], "usage": {"input_tokens": 1000, "output_tokens": 0}})

    async def lingering(request):
        await (await open_stream(request)).write(_CREATED + last)
        await asyncio.sleep(60)

    provider.script.append(lingering)
    proxy = serve()
    with closing(proxy.open(PATHS["responses"], body("responses"))) as connection, connection.getresponse() as reply:
        reply.read(len(_CREATED + last))
    assert proxy.said("POST")[0].endswith("tokens, $0.00250")


def test_shadow_changes_nothing_and_reports(serve, provider):
    proxy = serve("--max-tokens", 1500, "--shadow", "--strict", "--memory", "memory.db", "--log", "logs")
    data = json.dumps(body(user="priya"), indent=1).encode()
    assert proxy.ask(CHAT, data).status == 200
    provider.window = 100
    assert proxy.ask(CHAT, data).status == proxy.ask(CHAT, b"{").status == 400
    assert [one.data for one in provider.received] == [data, data, b"{"]
    wait_for(lambda: sum("POST" in line for line in proxy.lines) == 3)
    proxy.stop()
    assert "3 requests, 2 would have been trimmed" in proxy.lines[-1] and "would have saved" in proxy.lines[-1]
    assert not Path("memory.db").exists()
    assert b'"sent"' not in next(Path("logs").iterdir()).read_bytes()


def test_a_slow_shadow_trim_holds_up_no_reply_and_is_still_reported(serve, provider, monkeypatch):
    proxy, answered, trim = serve("--max-tokens", 1500, "--shadow"), threading.Event(), LiveConversations.trim
    monkeypatch.setattr(LiveConversations, "trim", lambda *given: answered.wait(30) and trim(*given))
    assert proxy.ask(CHAT, body()).status == 200
    answered.set()
    assert "hung up" not in proxy.said("would be")[0]


def test_two_copies_send_the_same_requests_as_one(serve, provider):
    alone, *pair = (serve("--max-tokens", 1500) for _ in range(3))
    for number, turns in enumerate(range(1, 50, 2)):
        alone.ask(CHAT, body(turns=turns))
        pair[number // 3 % 2].ask(CHAT, body(turns=turns))
    sent = [one.data for one in provider.received]
    assert sent[::2] == sent[1::2] and len(provider.received[-1].json["messages"]) < 15


def test_no_redirect_is_followed_and_no_other_host_is_called(serve, provider):
    proxy, other = serve(), serve()
    provider.script += [answer(307, Location=f"{other.url}/moved"), answer()]
    assert proxy.ask(CHAT, body()).headers["Location"] == f"{other.url}/moved"
    assert proxy.ask(f"{other.url}/v1/models", method="GET").status == 200
    assert [one.target for one in provider.received] == [CHAT, "/v1/models"]
    other.stop()
    assert other.lines[-1].startswith("0 requests")


def test_web_pages_of_another_origin_are_refused(serve, provider):
    proxy = serve()
    assert proxy.lines[0].startswith("listening on http://127.0.0.1:")
    for headers in (
        {"Origin": "https://example.com"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "example.com", "Origin": "http://example.com"},
        {"Host": "example.com:8787"},
    ):
        assert proxy.ask(CHAT, body(turns=1), headers).status == proxy.ask("/ctx/trim", body(), headers).status == 403
    assert not provider.received
    for headers in ({"Origin": proxy.url}, {"Host": "localhost:8787"}, {"Host": "[::1]:8787"}):
        assert proxy.ask("/ctx/health", None, headers, "GET").status == 200


def test_a_body_past_the_limit_gets_a_413(serve, provider):
    proxy, large = serve("--max-body-mb", 1), b" " * 1_000_001
    assert proxy.ask(CHAT, None, {"Content-Length": "2000000"}).status == 413  # before any of it is sent
    assert proxy.ask(CHAT, iter([large])).status == 413
    for encoding, compress in COMPRESSORS.items():
        assert proxy.ask(CHAT, compress(large), {"Content-Encoding": encoding}).status == 413
    assert not provider.received


@pytest.mark.parametrize("api", PATHS)
def test_an_error_with_status_200_is_not_logged(serve, provider, api):
    proxy, error = serve("--log", "logs"), {"error": {"message": f"Bad key {KEY}"}}
    for said in (json.dumps(error).encode(), _event("error", **error), _event("response.failed", response=error)):
        provider.script.append(answer(200, said))
        assert proxy.ask(PATHS[api], body(api, turns=1)).data == said
    proxy.stop()
    assert KEY not in next(Path("logs").iterdir()).read_text()


def test_keys_reach_no_log(serve, provider):
    proxy = serve("--log", "logs")
    provider.script.append(answer(401, json.dumps({"error": {"message": f"Incorrect key: {KEY}"}}).encode()))
    request = body("anthropic", mcp_servers=[{"name": "files", "authorization_token": KEY}])
    for _ in range(2):
        proxy.ask(f"/v1/messages?key={KEY}", request, {"x-api-key": KEY, "Authorization": f"Bearer {KEY}"})
    assert proxy.ask(CHAT, None, {"Bad Name": KEY}).status == 400
    proxy.stop()
    (log,) = Path("logs").iterdir()
    assert KEY not in log.read_text() + "".join(proxy.lines)
    assert provider.received[-1].json == request
    assert (log.stat().st_mode & 0o777, log.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_bad_usage_is_explained(ctx, provider, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # or the test process would keep the handlers
    Path("file").touch()
    for flags, cause in [
        ([], "--upstream is needed"),
        (["--upstream", "127.0.0.1"], "not an http or https URL"),
        (["--upstream", f"{provider.url}?key={KEY}"], "cannot hold a password or a query"),
        (["--upstream", provider.url, "--log", "file"], "cannot make this folder"),
        (["--upstream", provider.url, "--port", provider.url.rpartition(":")[2]], "cannot listen"),
    ]:
        finished = ctx("serve", *flags)
        assert finished.status == 2 and cause in finished.err and KEY not in finished.err
    Path("ctx.toml").write_text(f'upstream = "{provider.url}"')
    assert "cannot set upstream" in ctx("serve").err
