"""What is taken out of text before it is stored. Every number and key here is made up."""

import pytest

from ctxcli.redaction import redact

KEY = "sk-" + "proj-Zq81mVx0TTa7LpW3cd9R"


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("Charge 5555 5555 5555 4444 please.", "Charge # please."),
        ("Charge 5555-5555-5555-4444 08 29 321.", "Charge #."),
        ("Try 378282246310005, or 3782 822463 10005.", "Try #, or #."),
        ("It is 5555\u00a05555\u00a05555\u00a04445, I think.", "It is #, I think."),
        ("My card number is 9000123412341234567 and the CVC is 902.", "My card number is # and the CVC is #."),
        ("用６２００　００００　００００　０００５付款。", "用#付款。"),
        ("银行卡号6212260200011122233，验证码是482913。", "银行卡号#，验证码是#。"),
        ("Ma carte : 4012.8888.8888.1881.", "Ma carte : #."),
        ("我是11010519900307123X，帮我查一下。", "我是#，帮我查一下。"),
        ("护照号是E12345678，下周出发。", "护照号是#，下周出发。"),
        ("Use 219-09-9999 or JG 10 37 59 A.", "Use # or #."),
        ("My SSN is 219099999. Call 202-555-0147.", "My SSN is #. Call 202-555-0147."),
        ("Mi DNI es 00000023-T.", "Mi DNI es #."),
        ("Mon numéro de sécurité sociale est 2 85 05 78 006 084 36.", "Mon numéro de sécurité sociale est #."),
        ("マイナンバーは1234 5678 9012です。", "マイナンバーは#です。"),
        ("My password is plum tree river, and it fails.", "My password is #, and it fails."),
        ("My password is sunflower.", "My password is #."),
        ("The password for my account is sunflower.", "The password for my account is #."),
        ("I changed my password to sunflower.", "I changed my password to #."),
        ("My password is Wrong!77", "My password is #"),
        ("PASSWORD:\nTr0ub4dor&3", "PASSWORD:\n#"),
        ("I typed the password Tr0ub4dor&3 twice. Is Tr0ub4dor&3 bad?", "I typed the password # twice. Is # bad?"),
        ("Tr0ub4dor&3 is my password.", "# is my password."),
        ('{"db_password": "a, b", "port": 80}', '{"db_password": #, "port": 80}'),
        ("我的密码是qingfeng，登录不了。", "我的密码是#，登录不了。"),
        ("密码改成了Abc@2468还是不行", "密码改成#"),
        ("登录密码 Abc@2468 不能用。", "登录密码 # 不能用。"),
        ("Mein Passwort lautet Sonnenblume.", "Mein Passwort lautet #."),
        ("Mon mot de passe est tournesol.", "Mon mot de passe est #."),
        ("パスワードはhimawariです。", "パスワードは#。"),
        ("My password's tulip and my phone is 202-555-0147.", "My password's # and my phone is 202-555-0147."),
        ("My token is 0cc175b9c0f1b6a831c399e269772661.", "My token is #."),
        ("我密码设的是qingfeng", "我密码设的是#"),
        ("用卡6212260200011122233付的。", "用卡#付的。"),
        ("I log in with the password marigold.", "I log in with the password #."),
        ("I use marigold as my password, is that bad?", "I use # as my password, is that bad?"),
        ("The password I chose last week is kestrel.", "The password I chose last week is #."),
        ("My password, kestrel, is rejected.", "My password, #, is rejected."),
        ('I tried password "blue door" twice.', "I tried password # twice."),
        ("user ann, pass tulip77", "user ann, pass #"),
        ("我用mingyue当密码，密码mingyue登录不了", "我用#当密码，密码#登录不了"),
        ("パスワードをsakurasakuに変更しました", "パスワードを#に変更しました"),
        ("Mi contraseña nueva es amapola.", "Mi contraseña nueva es #."),
        ("Şifrem gülçiçeği42", "Şifrem #"),
        ("Мой пароль ромашка77", "Мой пароль #"),
        ("رقمي ٥٥٥٥ ٥٥٥٥ ٥٥٥٥ ٤٤٤٤", "رقمي #"),
        ("5555/5555/5555/4444", "#"),
        ("5555_5555_5555_4444", "#"),
        ("Order 112-3456789-1234567, card 55555555 55554444 09", "Order 112-3456789-1234567, card #"),
        ("Run it with -pPASSWORD", "Run it with -p#"),
        ("Post to https://hooks.slack.com/services/T0/B0/made_up", "Post to https://hooks.slack.com/services/#"),
        ("Card for the order: 5555 5555 5555 4444", "Card for the order: #"),
        ("Pay the invoice 4242424242424242, or invoice4242424242424242", "Pay the invoice #, or invoice#"),
        ("Order 12 34 4242 4242 4242 4242", "Order #"),
        ("订单号：6200000000000005，单号11010519491231002X", "订单号：#，单号#"),
        (f"Ticket: {KEY}", "Ticket: #"),
        ("I am 12345678Z, she is RSSMRA85T10A562S, he is 2341 2341 2346.", "I am #, she is #, he is #."),
        ("I ran mysql -u shop -pmarigold and it hung.", "I ran mysql -u shop -p# and it hung."),
        ("Then I added -pS3cretPw99.", "Then I added -p#."),
        ("sshpass -p 'blue door' ssh db", "sshpass -p # ssh db"),
        ("redis-cli -h db -a tulip ping", "redis-cli -h db -a # ping"),
        ("curl -u ann:tulip https://example.com", "curl -u ann:# https://example.com"),
        ("run it with --password house", "run it with --password #"),
        ("PGPASSWORD=tulip77", "PGPASSWORD=#"),
        ("It had Authorization: Basic YW5uOnR1bGlw in it.", "It had Authorization: Basic # in it."),
        ('{"authorization": "basic YW5uOnR1bGlw"}', '{"authorization": "basic #"}'),
        ("Cookie: sid=a81f; theme=dark", "Cookie: #"),
        ("See https://example.com/a?sig=Zm9v&page=2", "See https://example.com/a?sig=#&page=2"),
        ("My PIN is 4821.", "My PIN is #."),
        (f"It rejects {KEY} now.", "It rejects # now."),
        (f"用{KEY}调用失败。", "用#调用失败。"),
        ("Authorization: Bearer 9f8e7d6c5b4a39281706", "Authorization: Bearer #"),
        ("Set MAPS_API_KEY=0a1b2c3d4e5f", "Set MAPS_API_KEY=#"),
        ("Open postgres://ann:tulip@db.example.com/shop", "Open postgres://#@db.example.com/shop"),
        ("Here:\n-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----\nThanks", "Here:\n#\nThanks"),
    ],
)
def test_a_secret_goes_and_the_rest_stays(text, left):
    assert redact(text) == left.replace("#", "[redacted]")
    assert redact(redact(text)) == redact(text)


@pytest.mark.parametrize(
    "text",
    [
        "Call +44 7700 900461 or 13800138000 about LRH-48213 on 2026-03-01.",
        "My order number is 5555555555554445, or 2026030112345670.",
        "订单号：5555 5555 5555 4445，电话138 0013 8000。",
        "I forgot my password for order KT-20931. Write to ann_b@example.com.",
        "Send the password reset link to ann2@example.com.",
        "Run mkdir -p out, find . -print, docker run -p8080:80 -u 1000:1000 and mysql -u shop -p shop.",
        "The Basic plan needs no authorization: ask Ann.",
        "My password is not working.",
        "My password expired and the account is locked, so Okonkwo cannot see the parcel.",
        "The key is under the mat at 14 Alder Close.",
        "我忘记密码了，订单号是XG20240987。",
        "Refund £120 to the card ending 4444 by 12 May.",
        "My passport expires on 2031-04-12.",
        "Commit 3f786850e387550fdab836ed7e6dc881de23001b broke it.",
    ],
)
def test_ordinary_values_stay(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    ("previous", "text", "left"),
    [
        ("What is your password?", "It's Tr0ub4dor&3", "It's [redacted]"),
        ("What is your password?", "sunflower", "[redacted]"),
        ("Please tell me your password.", "marigold", "[redacted]"),
        ("I have reset your password.", "Thanks", "Thanks"),
        ("请提供短信验证码。", "482913", "[redacted]"),
        ("My password is Tr0ub4dor&3.", "Never share Tr0ub4dor&3 here.", "Never share [redacted] here."),
        ("What is your order number?", "KT-20931", "KT-20931"),
    ],
)
def test_the_message_before_can_show_what_is_secret(previous, text, left):
    assert redact(text, previous) == left


def test_the_users_own_patterns_may_overlap_or_match_nothing():
    assert (
        redact("Member M-4471-B, 会员甲.", patterns=(r"M-\d+", r"\d+-B", "会员.", "z*"))
        == "Member [redacted], [redacted]."
    )
