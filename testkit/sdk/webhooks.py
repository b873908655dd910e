"""The fakes that call a webhook."""

import io
import json
from typing import Any

import aiogram.types
import lark_oapi as lark
import wechatpy.enterprise
import wechatpy.enterprise.crypto
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from fakes import WORDS, Fakes


def check_telegram_webhook(fakes: Fakes) -> None:
    secret = fakes.keys["telegram_webhook"]["webhook_secret"]
    callback = fakes.callback("telegram_webhook")
    assert callback.headers["X-Telegram-Bot-Api-Secret-Token"] == secret
    message = aiogram.types.Update.model_validate_json(callback.body).message
    assert message and message.text == WORDS


def check_feishu_webhook(fakes: Fakes) -> None:
    keys, callback = fakes.keys["feishu_webhook"], fakes.callback("feishu_webhook")
    events: list[Any] = []
    handler = lark.EventDispatcherHandler.builder(keys["encrypt_key"], keys["verification_token"])
    request = lark.RawRequest()
    request.uri, request.headers, request.body = "/", callback.headers, callback.body
    handler.register_p2_im_message_receive_v1(events.append).build().do(request)
    assert json.loads(events[0].event.message.content) == {"text": WORDS}


def check_discord_webhook(fakes: Fakes) -> None:
    """discord.py serves no webhook, so only the signature has an independent check."""
    key = bytes.fromhex(fakes.keys["discord_webhook"]["public_key"])
    callback = fakes.callback("discord_webhook")
    signed = callback.headers["X-Signature-Timestamp"].encode() + callback.body
    signature = bytes.fromhex(callback.headers["X-Signature-Ed25519"])
    Ed25519PublicKey.from_public_bytes(key).verify(signature, signed)
    assert json.loads(callback.body)["data"]["options"][0]["value"] == WORDS


def check_wecom_webhook(fakes: Fakes) -> None:
    keys, callback = fakes.keys["wecom_webhook"], fakes.callback("wecom_webhook")
    query, encrypted = callback.query, json.loads(callback.body)["encrypt"]
    crypto = wechatpy.enterprise.crypto.WeChatCrypto(keys["token"], keys["encoding_aes_key"], "")
    plain = crypto.check_signature(
        query["msg_signature"], query["timestamp"], query["nonce"], encrypted
    )
    assert json.loads(plain)["text"]["content"] == WORDS


def check_wecom_app(fakes: Fakes) -> None:
    keys, callback = fakes.keys["wecom_app"], fakes.callback("wecom_app")
    crypto = wechatpy.enterprise.crypto.WeChatCrypto(
        keys["token"], keys["encoding_aes_key"], keys["corp_id"]
    )
    query = callback.query
    xml = crypto.decrypt_message(
        callback.body, query["msg_signature"], query["timestamp"], query["nonce"]
    )
    message = wechatpy.enterprise.parse_message(xml)
    assert message.content == WORDS

    client = wechatpy.enterprise.WeChatClient(keys["corp_id"], keys["secret"])
    client.API_BASE_URL = keys["api_base"] + "/cgi-bin/"
    # Its own method has the real address built in.
    client.fetch_access_token = lambda: client._fetch_access_token(
        client.API_BASE_URL + "gettoken", {"corpid": keys["corp_id"], "corpsecret": keys["secret"]}
    )
    client.message.send_markdown(keys["agent_id"], message.source, "done")
    uploaded = client.media.upload("file", ("a.txt", io.BytesIO(b"content")))
    client.message.send_file(keys["agent_id"], message.source, uploaded["media_id"])
    fakes.expect("wecom_app", [], ["a.txt"])


CHECKS = (
    check_telegram_webhook,
    check_feishu_webhook,
    check_discord_webhook,
    check_wecom_webhook,
    check_wecom_app,
)
