//! Speech to text, through an OpenAI-compatible endpoint.

use anyhow::Result;
use parlor_channel::{File, http};
use serde::Deserialize;

use super::{ModelError, Usage};
use crate::config::Transcription;

/// For a voice message, about what endpoints that bill by the token count.
const BYTES_PER_TOKEN: usize = 200;

pub struct Transcriber {
    config: Transcription,
    http: reqwest::Client,
}

impl Transcriber {
    pub fn new(config: Transcription) -> Result<Self> {
        Ok(Self { http: http::client(&config.proxy).map_err(anyhow::Error::from_boxed)?, config })
    }

    pub fn model(&self) -> &str {
        &self.config.model
    }

    pub fn estimate(audio: &File) -> Usage {
        Usage::guessed(audio.bytes.len().div_ceil(BYTES_PER_TOKEN) as u64)
    }

    pub async fn transcribe(&self, audio: &File, usage: &mut Usage) -> Result<String, ModelError> {
        #[derive(Deserialize)]
        struct Transcript {
            text: String,
            #[serde(default)]
            usage: serde_json::Value,
        }

        // Endpoints go by the name, and a voice message has none.
        let name = if audio.bytes.starts_with(b"OggS") { "voice.ogg" } else { &audio.name };
        let audio = File { name: name.to_owned(), bytes: audio.bytes.clone() };
        let Transcription { base_url, api_key, model, .. } = &self.config;
        let mut request = self.http.post(format!("{base_url}/audio/transcriptions"));
        if let Some(key) = api_key {
            request = request.bearer_auth(key.expose());
        }
        let request = request.multipart(audio.form("file").text("model", model.clone()));
        let response = request.timeout(http::FILE_TIMEOUT).send().await?.error_for_status()?;
        let transcript: Transcript = response.json().await?;
        *usage = Usage::from_openai(&transcript.usage).unwrap_or(*usage);
        Ok(transcript.text)
    }
}
