"""The simulated prompt cache, against a provider that keeps one entry for each marked list of content parts."""

import random

import pytest

import ctxcli
from ctxcli.pricing import Catalog
from ctxcli.pricing.cache import Block, PromptCache
from ctxcli.pricing.families import cache_rule, family_of
from tests.builders import assistant, calling, result, system, user

MARK = {"type": "ephemeral"}
LONG = "word " * 3000


class StrictProvider:
    """Anthropic's documented rules, applied part by part."""

    def __init__(self):
        self.used_at = {}

    def bill(self, blocks, marks, at):
        def prefix(end):
            return tuple((block.key, part) for block in blocks[:end] for part in range(block.parts))

        sizes = {prefix(end): sum(block.tokens for block in blocks[:end]) for end in range(len(blocks) + 1)}
        checked = [prefix(mark)[: len(prefix(mark)) - back] for mark in marks for back in range(20)]
        hit = max((one for one in checked if at - self.used_at.get(one, -1000) <= 300), key=len, default=())
        stored = [prefix(mark) for mark in marks if sizes[prefix(mark)] >= 1024]
        self.used_at.update(dict.fromkeys([*stored, *([hit] if hit else [])], at))
        return sizes[hit], max(0, max(map(sizes.get, stored), default=0) - sizes[hit])


@pytest.mark.parametrize("seed", range(20))
def test_it_agrees_with_a_strict_provider_through_cuts_rewinds_pauses_and_text_sent_once(seed):
    chance, marks_system = random.Random(seed), seed % 2
    cache, provider = (
        PromptCache(cache_rule(family_of("claude-sonnet-4-6")), marks_system=marks_system),
        StrictProvider(),
    )
    prompt, histories, at, reads = Block("system", chance.choice([50, 2000]), is_system=True), [[]], 0, 0
    for turn in range(60):
        history = chance.choice(histories[-4:]) if chance.random() < 0.15 else histories[-1]
        history = history[len(history) // 2 :] if chance.random() < 0.1 else history
        history = [*history, Block(turn, chance.randrange(20, 900), chance.choice([1, 1, 2, 3, 18, 19, 20]))]
        histories.append(history)
        blocks = [prompt, *history, *[Block(f"once {turn}", 40)] * (chance.random() < 0.3)]
        mark, at = chance.choice([len(blocks), len(history) + 1]), at + chance.choice([5, 5, 5, 5, 200, 400])
        usage = cache.send(blocks, sum(block.tokens for block in blocks), at, marks=[mark])
        assert (usage.cache_read, usage.cache_write) == provider.bill(blocks, [mark, *[1] * marks_system], at)
        reads += bool(usage.cache_read)
    assert reads > 5


def test_one_automatic_cache_serves_conversations_that_take_turns_and_other_tools_share_nothing():
    cache = PromptCache(cache_rule(family_of("gemini-2.5-flash")))
    first, second = [Block("a", 2000), Block("b", 100)], [Block("c", 3000)]
    assert [cache.send(blocks, 3000).cache_read for blocks in ([Block("x", 3000)], second)] == [0, 0]
    cache.send(first, 2100)
    assert cache.send([*second, Block("d", 10)], 3010).cache_read == 3000
    assert cache.send([first[0], Block("e", 10)], 2010).cache_read == 2000
    assert cache.send(first, 2100, tools=("search",)).cache_read == 0


@pytest.mark.parametrize(("calls", "marks_system"), [(9, False), (10, False), (10, True)])
def test_many_parallel_calls_put_the_last_entry_out_of_a_breakpoints_reach(calls, marks_system):
    ids = [f"call{n}" for n in range(calls)]
    prompt = system([{"type": "text", "text": LONG, **({"cache_control": MARK} if marks_system else {})}])
    messages = [prompt, user(LONG), calling(*ids), *(result(id, "ok") for id in ids), assistant("Done.")]
    body = {"model": "claude-sonnet-4-6", "cache_control": MARK, "messages": messages}
    first, second = ctxcli.count(body)["turns"]
    expected = first["input_tokens"] if calls < 10 else first["input_tokens"] / 2 * marks_system
    assert second["cached_tokens"] == pytest.approx(expected, abs=20)


def two_turns(model, pause=10, **body):
    messages = [
        user(LONG, timestamp=1.8e9),
        assistant("Fine."),
        user("More", timestamp=1.8e9 + pause),
        assistant("No."),
    ]
    return ctxcli.count({"model": model, "messages": messages, **body})["turns"]


@pytest.mark.parametrize("model", ["qwen-plus", "deepseek-v4-pro", "gemini-2.5-flash", "grok-4", "kimi-k2.5", "glm-5"])
def test_an_automatic_cache_is_simulated(model):
    assert two_turns(model)[1]["cached_tokens"] > 2800


@pytest.mark.parametrize(("body", "hit"), [({}, True), ({"prompt_cache_retention": "in_memory"}, False)])
def test_openai_keeps_its_cache_for_a_day_unless_asked_not_to(body, hit):
    assert bool(two_turns("gpt-5", pause=7200, **body)[1]["cached_tokens"]) == hit


@pytest.mark.parametrize(
    ("model", "said"), [("grok-4", "assumed to be automatic"), ("command-a", "priced in full"), ("gpt-4o", None)]
)
def test_an_unknown_cache_is_said_to_be_unknown(model, said, caplog):
    two_turns(model)
    assert said in caplog.text if said else not caplog.text


def test_cache_prices_as_multiples_of_input():
    assert Catalog().model("claude-sonnet-4-6").cache_ratios == pytest.approx((0.1, 1.25, 2))
    assert Catalog().model("house-model").cache_ratios == (1, 1, 1)
