"""Checks the fakes against independent clients, so that a fake and an adapter cannot share a
mistake. The one argument is the path of the `fakes` program."""

import asyncio
import io
import json
import logging
import queue
import subprocess
import sys
import threading
from typing import Any

import aibot
import aibot.ws
import aiogram
import anthropic
import discord
import lark_oapi as lark
import openai
import yarl
from aiogram.client.session.aiohttp import AiohttpSession
from aiogram.client.telegram import TelegramAPIServer
from aiogram.types import BufferedInputFile, InlineKeyboardButton, InlineKeyboardMarkup
from lark_oapi.api.cardkit import v1 as cardkit
from lark_oapi.api.contact import v3 as contact
from lark_oapi.api.docx import v1 as docx
from lark_oapi.api.drive import v1 as drive
from lark_oapi.api.im import v1 as im
from lark_oapi.api.wiki import v2 as wiki

import webhooks
from fakes import PATIENCE, WORDS, Fakes, start_webhook


async def check_telegram(fakes: Fakes) -> None:
    keys = fakes.keys["telegram"]
    session = AiohttpSession(api=TelegramAPIServer.from_base(keys["api_base"]))
    async with aiogram.Bot(keys["token"], session=session) as bot:
        assert (await bot.get_me()).is_bot
        fakes.say("telegram")
        [update] = await bot.get_updates(timeout=1)
        assert update.message and update.message.text == WORDS
        chat = update.message.chat.id
        sent = await bot.send_message(chat, "<b>so far</b>", parse_mode="HTML")
        stop = InlineKeyboardButton(text="Stop", callback_data="/stop")
        markup = InlineKeyboardMarkup(inline_keyboard=[[stop]])
        await bot.edit_message_text(
            "done", chat_id=chat, message_id=sent.message_id, reply_markup=markup
        )
        await bot.send_document(chat, BufferedInputFile(b"content", "a.txt"))
    fakes.expect("telegram", ["/stop"], ["a.txt"])


async def check_discord(fakes: Fakes) -> None:
    keys = fakes.keys["discord"]
    discord.http.Route.BASE = keys["api_base"] + "/api/v10"
    gateway = yarl.URL(keys["api_base"]).with_scheme("ws") / "gateway/identify/"
    discord.gateway.DiscordWebSocket.DEFAULT_GATEWAY = gateway
    async with discord.Client(intents=discord.Intents.default()) as client:
        await client.login(keys["token"])
        heard = asyncio.ensure_future(client.wait_for("message"))
        connection = asyncio.create_task(client.connect(reconnect=False))
        await asyncio.to_thread(fakes.say, "discord")
        await asyncio.wait([heard, connection], return_when=asyncio.FIRST_COMPLETED)
        message = connection.result() if connection.done() else heard.result()
        assert message and message.content == WORDS
        quiet = discord.AllowedMentions.none()
        sent = await message.channel.send("so far", allowed_mentions=quiet)
        view = discord.ui.View().add_item(discord.ui.Button(label="Stop", custom_id="/stop"))
        await sent.edit(content="done", view=view, allowed_mentions=quiet)
        await message.channel.send(file=discord.File(io.BytesIO(b"content"), "a.txt"))
    fakes.expect("discord", ["/stop"], ["a.txt"])


async def check_wecom(fakes: Fakes) -> None:
    keys = fakes.keys["wecom"]
    aibot.ws._SSL_CONTEXT = None  # It refuses ws:// otherwise.
    options = aibot.WSClientOptions(keys["bot_id"], keys["secret"], ws_url=keys["socket_url"])
    client = aibot.WSClient(options)
    frames: asyncio.Queue[Any] = asyncio.Queue()
    client.on("message.text", frames.put_nowait)
    await client.connect()
    fakes.say("wecom")
    frame = await frames.get()
    assert frame["body"]["text"]["content"] == WORDS
    await client.reply_stream(frame, "stream", "so far", False)
    await client.reply_stream(frame, "stream", "done", True)
    client.disconnect()
    fakes.expect("wecom", [], [])


def check_feishu(fakes: Fakes) -> None:
    keys = fakes.keys["feishu"]
    app, secret, base = keys["app_id"], keys["app_secret"], keys["api_base"]
    events: queue.Queue[Any] = queue.Queue()
    handler = lark.EventDispatcherHandler.builder("", "")
    handler = handler.register_p2_im_message_receive_v1(events.put).build()
    socket = lark.ws.Client(app, secret, lark.LogLevel.ERROR, handler, base, auto_reconnect=False)
    threading.Thread(target=socket.start, daemon=True).start()
    fakes.say("feishu")
    message = events.get(timeout=PATIENCE).event.message
    assert json.loads(message.content) == {"text": WORDS}

    def data(response: Any) -> Any:
        assert response.success(), (response.code, response.msg)
        return getattr(response, "data", None)

    def reply(kind: str, content: object) -> None:
        body = im.ReplyMessageRequestBody({"msg_type": kind, "content": json.dumps(content)})
        request = im.ReplyMessageRequest.builder().message_id(message.message_id)
        assert data(client.im.v1.message.reply(request.request_body(body).build())).message_id

    client = lark.Client.builder().app_id(app).app_secret(secret).domain(base).build()
    elements = [{"tag": "markdown", "element_id": "text", "content": "so far"}]
    card = {"schema": "2.0", "config": {"streaming_mode": True}, "body": {"elements": elements}}
    body = cardkit.CreateCardRequestBody({"type": "card_json", "data": json.dumps(card)})
    request = cardkit.CreateCardRequest.builder().request_body(body)
    card_id = data(client.cardkit.v1.card.create(request.build())).card_id
    reply("interactive", {"type": "card", "data": {"card_id": card_id}})
    body = cardkit.ContentCardElementRequestBody({"content": "done", "sequence": 1})
    request = cardkit.ContentCardElementRequest.builder().card_id(card_id).element_id("text")
    data(client.cardkit.v1.card_element.content(request.request_body(body).build()))

    body = im.CreateFileRequestBody.builder().file_type("stream").file_name("a.txt")
    request = im.CreateFileRequest.builder().request_body(body.file(io.BytesIO(b"x")).build())
    reply("file", {"file_key": data(client.im.v1.file.create(request.build())).file_key})
    fakes.expect("feishu", [], ["a.txt"])

    request = contact.GetUserRequest.builder().user_id("ou_2").user_id_type("open_id")
    assert data(client.contact.v3.user.get(request.build())).user.name
    request = drive.ListPermissionMemberRequest.builder().token("Plan").type("wiki")
    [member] = data(client.drive.v1.permission_member.list(request.build())).items
    assert member.member_id == "ou_2"
    request = wiki.GetNodeSpaceRequest.builder().token("Plan")
    document = data(client.wiki.v2.space.get_node(request.build())).node.obj_token
    request = docx.RawContentDocumentRequest.builder().document_id(document)
    assert data(client.docx.v1.document.raw_content(request.build())).content == "the plan"


def check_anthropic(fakes: Fakes) -> None:
    keys = fakes.keys["anthropic"]
    client = anthropic.Anthropic(base_url=keys["base_url"], api_key=keys["api_key"], max_retries=0)
    with client.messages.stream(
        model="claude-sonnet-5-6",
        max_tokens=99,
        messages=[{"role": "user", "content": [{"type": "text", "text": "hi"}]}],
    ) as stream:
        message = stream.get_final_message()
    thinking, text, call = message.content
    assert thinking.type == "thinking" and thinking.signature
    assert text.type == "text" and text.text == WORDS
    assert call.type == "tool_use" and call.input == {"command": "ls"}
    assert message.stop_reason == "tool_use" and message.usage.output_tokens


def check_openai(fakes: Fakes) -> None:
    keys = fakes.keys["openai"]
    client = openai.OpenAI(base_url=keys["base_url"], api_key=keys["api_key"], max_retries=0)
    with client.chat.completions.stream(
        model="gpt-4o",
        messages=[{"role": "user", "content": "hi"}],
        stream_options={"include_usage": True},
    ) as chunks:
        completion = chunks.get_final_completion()
    message = completion.choices[0].message
    assert message.content == WORDS and message.tool_calls and completion.usage
    assert json.loads(message.tool_calls[0].function.arguments) == {"command": "ls"}

    with client.responses.stream(
        model="gpt-6.2-sol",
        store=False,
        max_output_tokens=99,
        input=[{"type": "message", "role": "user", "content": "hi"}],
    ) as events:
        response = events.get_final_response()
    assert [item.type for item in response.output] == ["reasoning", "message", "function_call"]
    assert response.output_text == WORDS and response.usage


def main() -> None:
    pipe = subprocess.PIPE
    command = [sys.argv[1], start_webhook()]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, encoding="utf-8") as process:
        fakes = Fakes(process)
        for check in (check_anthropic, check_openai, check_feishu, *webhooks.CHECKS):
            check(fakes)
            print(check.__name__, "ok")
        for async_check in (check_telegram, check_wecom, check_discord):
            asyncio.run(asyncio.wait_for(async_check(fakes), PATIENCE))
            print(async_check.__name__, "ok")
        # Feishu's client cannot be closed, and would report the end of the fakes as an error.
        logging.disable()


if __name__ == "__main__":
    main()
