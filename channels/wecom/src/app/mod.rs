//! The self-built app: encrypted XML in, `message/send` out.

mod allowance;
mod message;
mod render;

use std::{sync::OnceLock, time::Duration};

use async_trait::async_trait;
use parlor_channel::{
    Ack, Attachment, BadConfig, BaseUrl, Callback, Capabilities, Channel, Chat, ChatKind,
    Destination, Fault, File, Host, Id, Part, Refusal, Secret, TokenCache, http,
};
use reqwest::{Method, RequestBuilder, header::CONTENT_DISPOSITION};
use serde_json::{Value, json};

use self::allowance::Allowance;
use crate::{Config, answer::Answer, crypto::Crypto, render::buttons};

pub struct App {
    crypto: Crypto,
    http: reqwest::Client,
    base: BaseUrl,
    corp_id: String,
    agent_id: u64,
    secret: Secret,
    markdown: bool,
    token: TokenCache,
    /// Repeating a wrong secret gets the server's address blocked for an hour.
    refused_secret: OnceLock<Fault>,
    allowance: Allowance,
}

impl App {
    pub fn new(config: Config, http: reqwest::Client) -> Result<Self, BadConfig> {
        let corp_id = BadConfig::unless_set(config.corp_id.clone(), "corp_id", "app")?;
        let crypto = config.crypto("app", &corp_id)?;
        let Id(agent_id) = BadConfig::unless_set(config.agent_id, "agent_id", "app")?;
        Ok(Self {
            crypto,
            http,
            base: config.api_base.unwrap_or(BaseUrl::fixed("https://qyapi.weixin.qq.com")),
            corp_id,
            agent_id: agent_id
                .parse()
                .map_err(|_| BadConfig::new("agent_id", "must be a number"))?,
            secret: BadConfig::unless_set(config.secret, "secret", "app")?,
            markdown: config.markdown.unwrap_or(true),
            token: TokenCache::default(),
            refused_secret: OnceLock::new(),
            allowance: Allowance::new(config.messages_per_minute.map_or(30, Into::into)),
        })
    }

    async fn post(&self, to: &Destination, mut body: Value) -> Result<(), Fault> {
        (body["touser"], body["agentid"]) = (json!(to.chat.id), json!(self.agent_id));
        self.allowance.spend(&to.chat.id).map_err(Fault::Throttled)?;
        let url = format!("{}/cgi-bin/message/send", self.base);
        let send =
            |token| Answer::to(self.http.post(&url).query(&[("access_token", token)]).json(&body));
        let answer = self.token.call(|| self.fetch_token(), send, Answer::refuses_token).await?;
        match answer.success()? {
            answer if answer.invaliduser.is_empty() && answer.unlicenseduser.is_empty() => Ok(()),
            _ => Err(Fault::Rejected("the person is unlicensed, or cannot see the app".into())),
        }
    }

    fn media(&self, method: Method, action: &str, token: String) -> RequestBuilder {
        let request = self.http.request(method, format!("{}/cgi-bin/media/{action}", self.base));
        request.query(&[("access_token", token)]).timeout(http::FILE_TIMEOUT)
    }

    async fn fetch_token(&self) -> Result<(String, Duration), Fault> {
        if let Some(refusal) = self.refused_secret.get() {
            return Err(refusal.clone());
        }
        let credentials = [("corpid", self.corp_id.as_str()), ("corpsecret", self.secret.expose())];
        let request = self.http.get(format!("{}/cgi-bin/gettoken", self.base)).query(&credentials);
        let answer = Answer::to(request).await?;
        let wrong_secret = answer.errcode == 40001;
        match answer.success() {
            Ok(answer) => Ok((answer.access_token, Duration::from_secs(answer.expires_in))),
            Err(fault) if wrong_secret => Err(self.refused_secret.get_or_init(|| fault).clone()),
            Err(fault) => Err(fault.worth_retrying()),
        }
    }
}

#[async_trait]
impl Channel for App {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            platform: "WeCom",
            shows: if self.markdown { "headings, bold, links, inline code" } else { "plain text" },
            webhook: true,
            part_gap: Duration::from_millis(250),
            live: None,
        }
    }

    /// Proves the credentials once.
    async fn run(&self, _: &Host) -> Result<(), Fault> {
        self.token.get(|| self.fetch_token()).await.map(drop)
    }

    async fn receive(&self, host: &Host, callback: Callback) -> Result<Ack, Refusal> {
        if callback.method == Method::GET {
            return self.crypto.echo(&callback);
        }
        let xml = self.crypto.open(&callback, message::encrypted(&callback.body).as_deref())?;
        host.inbox.accept(Vec::from_iter(message::read(&xml)), None).await?;
        Ok(Ack::Empty)
    }

    fn address(&self, to: &str) -> Result<Chat, &'static str> {
        // `touser` also takes a list, and `@all` for the whole company.
        match to.trim_start_matches("user:") {
            id if id.is_empty() || id.starts_with('@') || id.contains('|') => {
                Err("expected one person's user id")
            }
            id => Ok(Chat::new(ChatKind::Direct, id)),
        }
    }

    fn fits(&self, markdown: &str) -> bool {
        render::render(markdown, self.markdown).fits()
    }

    async fn send(&self, to: &Destination, part: Part<'_>) -> Result<(), Fault> {
        let render::Rendered { msgtype, content } = render::render(part.markdown, self.markdown);
        self.post(to, json!({"msgtype": msgtype, msgtype: {"content": content}})).await?;
        self.show_buttons(to, part).await;
        Ok(())
    }

    async fn show_buttons(&self, to: &Destination, part: Part<'_>) {
        if let Some(card) = buttons(part)
            && let Err(fault) = self.post(to, card).await
        {
            tracing::warn!(%fault, "could not show buttons");
        }
    }

    async fn send_file(&self, to: &Destination, file: &File, _: &str) -> Result<(), Fault> {
        let kind = if file.is_picture() { "image" } else { "file" };
        let upload = async |token| {
            let request = self.media(Method::POST, "upload", token).query(&[("type", kind)]);
            Answer::read(request.multipart(file.form("media")).send().await?).await
        };
        let uploaded =
            self.token.call(|| self.fetch_token(), upload, Answer::refuses_token).await?;
        self.post(to, json!({"msgtype": kind, kind: {"media_id": uploaded.success()?.media_id}}))
            .await
    }

    async fn fetch(&self, attachment: &Attachment) -> Result<File, Fault> {
        // A refusal comes under HTTP 200 too, but as no attachment.
        let download = async |token| {
            let response = self
                .media(Method::GET, "get", token)
                .query(&[("media_id", &attachment.key)])
                .send()
                .await?;
            Ok(match response.headers().contains_key(CONTENT_DISPOSITION) {
                true => Ok(response),
                false => Err(Answer::read(response).await?),
            })
        };
        let stale = |result: &Result<_, _>| result.as_ref().is_err_and(Answer::refuses_token);
        match self.token.call(|| self.fetch_token(), download, stale).await? {
            Ok(response) => File::download(response).await,
            Err(refusal) => refusal.success().and(Err(Fault::Rejected("no file came".into()))),
        }
    }
}
