"""Database exports and spreadsheets."""

import csv
import io
import json
import zipfile
from datetime import datetime
from pathlib import Path

import openpyxl
import pytest

from ctxcli.input import spill, tables
from tests.builders import SAMPLES, assistant, jsonl, user
from tests.reading.support import read_paths, save

HEADER = ["chat_id", "user_id", "created_at", "sender", "text", "model", "prompt_tokens", "completion_tokens"]
ROWS = [
    ["7", "ann", "2026-12-13 23:30:00", "customer", 'The 5" pipe,\nand the tap', "", "", ""],
    ["8", "bo", "2026-12-13 23:30:01", "customer", "订单还没到", "", "", ""],
    ["7", "ann", "2026-12-13 23:30:02", "bot", "Which order?", "gpt-4o", "1200", "20"],
    ["8", "bo", "2026-12-13 23:30:03", "bot", "请稍等", "gpt-4o", "1000", "10"],
    ["7", "ann", "2026-12-13 23:31:00", "customer", "4471", "", "", ""],
    ["7", "ann", "2026-12-13 23:31:00", "bot", "Found it.", "gpt-4o", "1300", "30"],
]
START = datetime.fromisoformat("2026-12-13T23:30:00+08:00").timestamp()
CLEAN = [
    (
        "7",
        "ann",
        [
            ("user", 'The 5" pipe,\nand the tap', 0, None),
            ("assistant", "Which order?", 2, (1200, 20)),
            ("user", "4471", 60, None),
            ("assistant", "Found it.", 60, (1300, 30)),
        ],
    ),
    ("8", "bo", [("user", "订单还没到", 1, None), ("assistant", "请稍等", 3, (1000, 10))]),
]


def described(transcript):
    def message(one):
        usage = one.log.usage and (one.log.usage.input_tokens, one.log.usage.output)
        return one.role, one.text, one.log.timestamp - START, usage

    return transcript.id, transcript.user, list(map(message, transcript.messages))


def as_csv(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def as_workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(data := io.BytesIO())
    return data.getvalue()


def changed(column, change):
    at = HEADER.index(column)
    return [HEADER, *([*row[:at], change(row[at]), *row[at + 1 :]] for row in ROWS)]


def dated(layout):
    return as_csv(changed("created_at", lambda time: datetime.fromisoformat(time).strftime(layout)))


def typed(row):
    return [int(cell) if cell.isdecimal() else cell or None for cell in row]


def objects(header=HEADER):
    return [dict(zip(header, typed(row), strict=True)) for row in ROWS]


CHINESE = ["会话ID", "用户ID", "创建时间", "角色", "消息内容", "模型", "输入Tokens", "输出Tokens"]
CAMEL = ["sessionId", "userId", "createdAt", "role", "content", "model", "inputTokens", "outputTokens"]
SAVED = {
    "plain.csv": as_csv([HEADER, *ROWS]),
    "tabs.tsv": as_csv([HEADER, *ROWS], delimiter="\t"),
    "excel.txt": as_csv([HEADER, *ROWS], delimiter="\t").encode("utf-16"),
    "titled.csv": "\ufeff" + as_csv([["December"], [], HEADER, *ROWS[:2], [""] * 8, *ROWS[2:]], delimiter=";"),
    "pages.csv": as_csv([HEADER, *ROWS[:3], HEADER, *ROWS[3:]]),
    "capitals.csv": as_csv([[name.replace("_", " ").upper() for name in HEADER], *ROWS]),
    "chinese.csv": as_csv([CHINESE, *changed("sender", {"customer": "客户", "bot": "客服"}.get)[1:]]),
    "wide-letters.csv": as_csv(changed("sender", {"customer": "Ｕｓｅｒ", "bot": "ＡＩ"}.get)),
    "newest-first.csv": as_csv([HEADER, *ROWS[::-1]]),
    "newest-first-but-for-ties.csv": as_csv([HEADER, *sorted(ROWS, key=lambda row: row[2], reverse=True)]),
    "day-first.csv": dated("%d/%m/%Y %H:%M:%S"),
    "month-first.csv": dated("%m/%d/%Y %I:%M:%S %p"),
    "chinese-dates.csv": dated("%Y年%m月%d日 %H:%M:%S"),
    "thousands.csv": as_csv(changed("prompt_tokens", lambda n: n and f"{int(n):,}")),
    "exponents.csv": as_csv(changed("prompt_tokens", lambda n: f"{int(n):.3E}" if n else "NULL")),
    "rows.jsonl": jsonl(objects()),
    "messages.jsonl": jsonl(objects(CAMEL)),
    "wrapped.json": json.dumps({"data": objects(), "total": 6}),
    "mongo.jsonl": jsonl([row | {"chat_id": {"$oid": str(row["chat_id"])}} for row in objects()]),
    "book.xlsx": as_workbook(
        [["Title"], HEADER, *([*r[:2], datetime.fromisoformat(r[2]), *typed(r[3:])] for r in ROWS)]
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(name):
    assert read_paths(save(name, SAVED[name]), job=described, timezone="Asia/Shanghai") == (CLEAN, [])


@pytest.mark.parametrize("name", ["plain.csv", "newest-first.csv"])
def test_rows_that_outgrow_memory_read_the_same(name, monkeypatch):
    monkeypatch.setattr(spill, "IN_MEMORY", 500)
    assert read_paths(save(name, SAVED[name]), job=described, timezone="Asia/Shanghai") == (CLEAN, [])


@pytest.mark.parametrize(
    ("key", "values", "is_reversed"),
    [("id", [4, 3, 2, 1], True), ("created_at", ["2026-01-02", "2026-01-01"], True), ("id", [9, 2], False)],
)
def test_message_lines_that_are_newest_first_are_turned_round(key, values, is_reversed):
    log = [(user if at % 2 else assistant)(f"Line {at}") | {key: value} for at, value in enumerate(values)]
    ((_, texts),), _ = read_paths(save("log.jsonl", jsonl(log)))
    assert texts == sorted(texts, reverse=is_reversed)


@pytest.mark.parametrize("command", ["count", "audit", "trim", "check", "replay"])
def test_commands_read_the_sample_export(command, ctx):
    assert ctx(command, SAMPLES / "support-export.csv").status == 0


def test_a_table_can_come_from_standard_input(ctx):
    for name in ("plain.csv", "book.xlsx"):
        assert ctx("count", "--total", stdin=SAVED[name]).json["input_tokens"] == 3500


def test_columns_and_roles_are_named_by_flags_or_in_the_file(ctx):
    save("t.csv", "Ref,Side,Said\n1,IN,Hi\n1,OUT,Hello\n2,IN,Hey\n")
    flags = "--column conversation=ref --column role=Side --column content=Said --role user=IN --role assistant=OUT"
    expected = [[user("Hi"), assistant("Hello")], [user("Hey")]]
    assert ctx("trim", "t.csv", *flags.split()).lines == expected
    advice = ctx("replay", SAMPLES / "support-export.csv", "-s", "summary", "--max-tokens", 600, "--role", "user=IN")
    assert "--role user=IN" in advice.out
    save(
        "ctx.toml", '[columns]\nconversation="Ref"\nrole="Side"\ncontent="Said"\n[roles]\nuser="IN"\nassistant=["OUT"]'
    )
    assert ctx("trim", "t.csv").lines == expected
    assert ctx("count", save("other.csv", SAVED["plain.csv"])).status == 0


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("session_id,ticket_id,role,content\ns,1,user,a\n", "'session_id', 'ticket_id'. Pass --column conversation="),
        ("ref,role,content\n1,user,a\n1,bot,b\n2,user,c\n", "by 'ref'. Pass --column conversation=ref"),
        ("user_id,question,answer\nann,a,b\nbo,c,d\n", "by 'user_id'"),
        ("chat_id,user_id,role,content\n1,ann,user,a\n1,bo,user,b\n", "--column conversation=chat_id to read"),
        ("chat_id,role,content\n1,user,a\n1,QA,b\n", "t.csv:3: the role 'QA' in 'role' is not known. Say which"),
        ("chat_id,role,content\n1,user,a\nTotal,,\n", "t.csv:3: the row has no 'role'"),
        ("chat_id,role,content\n1,user,a\n,bot,b\n", "t.csv:3: the row has no 'chat_id'"),
        ("chat_id,role,content\n1.23457E+17,user,a\n", "has rounded the id"),
        ("chat_id,role,content\n1,user,a,b\n", "t.csv:2: the row has more cells than the header"),
        ('chat_id,role,content\n1,user,"a\n1,bot,b\n', "t.csv:2: not valid CSV"),
        ("chat_id,is_bot,text\n1,0,a\n", "'chat_id', 'is_bot', 'text'. Pass --column role=NAME"),
        ("chat_id,role,content,input_tokens\n1,bot,a,1.5\n", "'input_tokens' must be a number of tokens, not '1.5'"),
        ("chat_id,role,content\n", "no rows below its header"),
        ("会话ID,角色,内容\n1,客户,你好\n".encode("gbk"), "--encoding gbk"),
    ],
)
def test_what_is_unclear_is_refused_with_the_way_out(table, words, ctx):
    done = ctx("count", save("t.csv", table))
    assert done.status == 2 and words in done.err


def test_a_log_whose_own_field_could_split_it_is_not_merged_silently(ctx):
    def count(field):
        return ctx("count", stdin=jsonl([{**say("Hi"), field: key} for key in "ab" for say in (user, assistant)]))

    assert (done := count("booking_id")).status == 2 and "--column conversation=booking_id" in done.err
    assert (done := count("phone")).status == 0 and "--column conversation=phone" in done.err
    assert not count("intent").err and not count("turn_id").err


@pytest.mark.parametrize(
    ("cells", "billed"),
    [
        ({"prompt_tokens": 900, "prompt_cache_hit_tokens": 800, "completion_tokens": 5}, (900, 800)),
        ({"input_tokens": 100, "cache_read_input_tokens": 800, "output_tokens": 5}, (900, 800)),
        ({"prompt_cache_miss_tokens": 100, "prompt_cache_hit_tokens": 800, "completion_tokens": 5}, (900, 800)),
        ({"输入token(缓存未命中)": 100, "输入token(缓存命中)": 800, "输出token": 5}, (900, 800)),
        ({"输入Token数": 900, "缓存命中Token数": 800, "输出Token数": 5, "最大输出token": 99}, (900, 800)),
        ({"输入令牌(含缓存)": 900, "命中缓存": 800, "回复令牌": 5, "缓存命中率": 0.89}, (900, 800)),
        ({"输入token": 900, "命中缓存": "是", "输出token": 5}, (900, 0)),
        ({"usage": '{"prompt_tokens": 900, "completion_tokens": 5}'}, (900, 0)),
        ({"tokenUsage": '{"promptTokens": 900, "completionTokens": 5}'}, (900, 0)),
        ({"metadata": '{"usage": {"prompt_tokens": 900, "completion_tokens": 5}}'}, (900, 0)),
    ],
)
def test_usage_is_billed_wherever_the_table_has_it(cells, billed, ctx):
    rows = [["chat_id", "role", "content", *cells], [1, "user", "Hi"], [1, "bot", "Hello", *cells.values()]]
    done = ctx("count", "--total", stdin=as_csv(rows))
    assert (done.json["input_tokens"], done.json["cached_tokens"]) == billed
    assert done.json["output_tokens"] == 5 and not done.err


def test_input_tokens_on_the_users_row_are_billed_with_the_reply(ctx):
    table = "chat_id,role,content,input_tokens,output_tokens\n1,user,a,900,\n1,bot,b,,5\n"
    total = ctx("count", "--total", stdin=table).json
    assert (total["input_tokens"], total["output_tokens"]) == (900, 5)


@pytest.mark.parametrize(
    ("rows", "requests"),
    [
        ("1,bot,Welcome,,,\n1,user,a,,,\n1,bot,b,qwen-plus,900,5\n1,user,c,,,\n1,客服,d,,0,0\n", 1),
        ("1,user,a,,,\n1,bot,b,qwen-plus,900,5\n1,user,c,,,\n1,bot,d,qwen-plus,,\n", 2),
        ("1,user,a,,,\n1,bot,b,,,\n1,user,c,,,\n1,人工客服,d,,,\n", 1),
    ],
)
def test_replies_that_no_model_wrote_are_not_billed(rows, requests, ctx):
    table = "chat_id,role,content,model,input_tokens,output_tokens\n" + rows
    assert ctx("count", "--total", stdin=table).json["requests"] == requests
    assert ctx("trim", stdin=table).json[-1] == {"role": "assistant", "content": "d"}


@pytest.mark.parametrize(
    ("model", "cached", "expected"),
    [
        ("deepseek-chat", "", 2 * 1920),
        ("qwen-plus", "", 2000 + 2010),
        ("deepseek-chat", 0, 0),
        ("deepseek-chat", 1024, 3 * 1024),
        ("claude-sonnet-4-6", "", 0),
    ],
)
def test_an_automatic_cache_is_simulated_only_where_the_usage_is_silent(model, cached, expected, ctx):
    header = ["chat_id", "question", "answer", "model", "input_tokens", "cached_tokens", "output_tokens"]
    table = as_csv([header, *([1, "Hi", "Hello", model, 2000 + 10 * turn, cached, 5] for turn in range(3))])
    full, total = (ctx("count", flag, stdin=table) for flag in ("--json", "--total"))
    is_guessed = bool(expected and cached == "")
    assert (full.json["input_tokens"], full.json["cached_tokens"]) == (6030, 0 if is_guessed else expected)
    assert total.json["cost_usd"] == full.json["cost_usd"] and ("priced as new" in total.err) == is_guessed
    audited = ctx("audit", "--json", stdin=table)
    assert ("cache is simulated" in audited.err) == is_guessed
    assert (audited.json["cost_usd"] < full.json["cost_usd"]) == is_guessed


@pytest.mark.parametrize(
    "cells", [{"费用(元)": 0.7}, {"total_price": 0.7, "currency": "RMB"}, {"Cost": "¥0.70"}, {"cost_cny": "0.7"}]
)
def test_a_tables_cost_in_another_currency_is_compared_at_the_users_rate(cells, ctx):
    row = {"chat_id": 1, "question": "Hi", "answer": "Hello", "model": "gpt-4o", "input_tokens": 1000}
    row |= {"output_tokens": 100, **cells}
    table = as_csv([row, row.values()])
    assert ctx("count", stdin=table).err == ""
    save("ctx.toml", "[exchange]\nCNY = 7")
    assert "states a cost of $0.1000, but the usage in it comes to $0.0035" in ctx("count", stdin=table).err
    save("ctx.toml", "[exchange]\nRMB = 200")
    assert ctx("count", stdin=table).err == ""


def test_usage_that_cannot_be_billed_is_reported(ctx):
    done = ctx("count", stdin="chat_id,role,content,total_tokens\n1,user,a,\n1,bot,b,500\n")
    assert "'total_tokens' lacks the input or the output" in done.err


def test_each_customer_gets_their_own_memory(ctx):
    save("t.csv", "chat_id,user_id,role,content\n1,ann,user,My order is KT-20931.\n2,bo,user,My order is QH-55210.\n")
    done = ctx("trim", "t.csv", "--memory", "m.db")
    assert done.status == 0 and "KT-20931" not in json.dumps(done.lines[1])
    shown = ctx("memory", "show", "--memory", "m.db", "--user", "bo", "--json").out
    assert "QH-55210" in shown and "KT-20931" not in shown


def test_a_table_is_not_trimmed_in_place(ctx):
    assert ctx("trim", save("t.csv", SAVED["plain.csv"]), "-o", "t.csv").status == 2
    assert Path("t.csv").read_bytes().decode() == SAVED["plain.csv"]


def test_a_sheet_without_messages_is_skipped_and_named():
    found, warnings = read_paths(save("t.xlsx", as_workbook([["Notes"], ["Exported on Monday"]], [HEADER, *ROWS])))
    assert [id for id, _ in found] == ["7", "8"] and "t.xlsx[Sheet1]" in warnings[0]


def test_a_workbook_past_the_limits_is_refused(ctx, monkeypatch):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "role", "stray"
    book.save("stray.xlsx")
    assert "a sheet spans 17,179,869,184 cells" in ctx("count", "stray.xlsx").err
    monkeypatch.setattr(tables, "MAX_WORKBOOK", 1 << 20)
    with zipfile.ZipFile(save("large.xlsx", SAVED["book.xlsx"]), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet9.xml", b" " * (2 << 20))
    assert "larger than 1 MB unzipped" in ctx("count", "large.xlsx").err


def test_difys_messages_need_no_flags(ctx):
    row = {"id": "m1", "model_id": "qwen-plus", "conversation_id": "c1", "query": "在吗", "message": '[{"text": "…"}]'}
    row |= {"message_tokens": 1000, "answer": "在的", "answer_tokens": 20, "total_price": 0.00084, "currency": "RMB"}
    row |= {"from_source": "api", "from_end_user_id": "eu1", "created_at": "2026-12-01 23:30:00"}
    save("messages.csv", as_csv([row, row.values()]))
    assert ctx("trim", "messages.csv").json == [user("在吗"), assistant("在的")]
    (day,) = ctx("count", "messages.csv", "--by", "day", "--timezone", "Asia/Shanghai", "--json").lines
    assert (day["day"], day["input_tokens"], day["output_tokens"]) == ("2026-12-02", 1000, 20)  # Dify stores UTC
    assert ctx("count", "messages.csv", "--by", "user", "--json").json["user"] == "eu1"


def spend_log(number, **cells):
    row = {"request_id": f"r{number}", "call_type": "acompletion", "spend": 0.0035, "prompt_tokens": 1000}
    row |= {"completion_tokens": 100, "startTime": f"2026-12-01 10:0{number}:00", "model": "gpt-4o", "metadata": "{}"}
    row |= {"cache_hit": "False", "end_user": "ann", "session_id": "s1", "response": "{}"}
    return row | {"proxy_server_request": "{}"} | cells


def test_litellms_spend_logs_are_billed_without_their_text(ctx):
    rows = [spend_log(1), spend_log(2), spend_log(3, session_id="s2", cache_hit="True", spend=0)]
    counted = ctx("count", "--json", stdin=as_csv([rows[0], *(row.values() for row in rows)])).lines
    assert [(one["id"], one["cost_usd"]) for one in counted] == [("s1", pytest.approx(0.007)), ("s2", 0)]
    assert counted[0]["turns"][0]["timestamp"] == "2026-12-01T10:01:00Z"


def test_litellms_stored_prompts_are_joined_by_their_text(ctx):
    def stored(number, *messages):
        request, response = {"messages": messages}, {"choices": [{"message": assistant("Hello")}]}
        return spend_log(number, session_id=f"made-up-{number}", proxy_server_request=request, response=response)

    rows = [stored(2, user("Hi"), assistant("Hello"), user("Bye")), stored(1, user("Hi"))]
    (counted,) = ctx("count", "--json", stdin={"data": rows, "total": 2}).lines
    assert (len(counted["turns"]), counted["input_tokens"]) == (2, 2000)
