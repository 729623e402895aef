"""Made-up conversations of any length, for tests that need a history to trim."""

import json
import random

from tests.builders import assistant, calling, result, system, user

_THINGS = ["kettle", "lamp", "desk", "chair", "mirror", "rug", "shelf", "blind", "heater", "clock", "vase"]
_TRAITS = ["weight", "colour", "warranty", "packaging", "finish", "height", "material"]
_THINGS_ZH = ["水壶", "台灯", "书桌", "椅子", "镜子", "地毯", "书架", "窗帘", "暖风机", "挂钟", "花瓶"]
_TRAITS_ZH = ["重量", "颜色", "保修", "包装", "做工", "高度", "材质"]


def small_talk(turns, chinese=False, seed=1):
    """Exchanges that are full of values of their own, to compete with the ones that a test looks for."""
    pick = random.Random(seed)
    messages = []
    for _ in range(turns):
        code, price, day = f"SK{pick.randrange(10**5, 10**6)}", pick.randrange(20, 900), pick.randrange(1, 28)
        if chinese:
            thing, trait = pick.choice(_THINGS_ZH), pick.choice(_TRAITS_ZH)
            messages += [
                user(f"型号 {code} 的{thing}，{trait}怎么样？"),
                assistant(f"这款{thing}售价 {price} 元，6月{day}日到货。"),
            ]
        else:
            thing, trait = pick.choice(_THINGS), pick.choice(_TRAITS)
            messages += [
                user(f"What about the {trait} of the {thing}, model {code}?"),
                assistant(f"That {thing} costs ${price} and is back in stock on June {day}."),
            ]
    return messages


def chat(*opening, turns=30, question="Go ahead.", chinese=False):
    first = [message for text in opening for message in (user(text), assistant("好的。" if chinese else "Noted."))]
    return [system("You are a shop's assistant."), *first, *small_talk(turns, chinese), user(question)]


def parcel_rows(step, rows=30):
    return json.dumps(
        {"batch_id": f"BT{9100 + step}", "rows": [{"note": f"shelf {step} bin {row} counted"} for row in range(rows)]}
    )


def agent_run(steps):
    messages = [system("You are a warehouse agent."), user("Audit every batch, and report the ones that are short.")]
    for step in range(steps):
        messages += [calling(f"c{step}", arguments={"page": step}), result(f"c{step}", parcel_rows(step))]
    return messages


def text_of(messages):
    return "\n".join(message["content"] or "" for message in messages)


def summaries(messages):
    return [message["content"] for message in messages if (message["content"] or "").startswith("[ctx summary]")]
