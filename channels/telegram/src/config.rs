use parlor_channel::{BadConfig, BaseUrl, Secret};
use reqwest::Url;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub(crate) token: Secret,
    #[serde(default = "official_api")]
    pub(crate) api_base: BaseUrl,
    mode: Option<Mode>,
    webhook_secret: Option<Secret>,
    poll_seconds: Option<u32>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Mode {
    Polling,
    Webhook,
}

pub enum Transport {
    Polling { seconds: u32 },
    Webhook { secret: Secret, register: Option<Url> },
}

fn official_api() -> BaseUrl {
    BaseUrl::fixed("https://api.telegram.org")
}

impl Config {
    pub(crate) fn transport(&self, webhook_url: Option<Url>) -> Result<Transport, BadConfig> {
        let implied = if self.webhook_secret.is_some() { Mode::Webhook } else { Mode::Polling };
        match self.mode.unwrap_or(implied) {
            Mode::Polling => match self.poll_seconds.unwrap_or(30) {
                seconds @ 1..=50 => Ok(Transport::Polling { seconds }),
                _ => Err(BadConfig::new("poll_seconds", "must be from 1 to 50")),
            },
            Mode::Webhook => {
                let key = "webhook_secret";
                let secret = BadConfig::unless_set(self.webhook_secret.clone(), key, "webhook")?;
                let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
                if secret.expose().len() > 256 || !secret.expose().bytes().all(allowed) {
                    return Err(BadConfig::new(key, "takes up to 256 of A-Z, a-z, 0-9, _ and -"));
                }
                Ok(Transport::Webhook { secret, register: webhook_url })
            }
        }
    }
}
