//! Speech to text, through an OpenAI-compatible endpoint.

use anyhow::Result;
use parlor_channel::{Fault, File, http};
use serde::Deserialize;

use crate::config::Transcription;

pub struct Transcriber {
    config: Transcription,
    http: reqwest::Client,
}

impl Transcriber {
    pub fn new(config: Transcription) -> Result<Self> {
        Ok(Self { http: http::client(&config.proxy).map_err(anyhow::Error::from_boxed)?, config })
    }

    pub async fn transcribe(&self, audio: &File) -> Result<String, Fault> {
        #[derive(Deserialize)]
        struct Transcript {
            text: String,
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
        Ok(response.json::<Transcript>().await?.text)
    }
}
