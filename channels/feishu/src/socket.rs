//! The long connection, which needs no public address. Its events are neither signed nor encrypted.

use std::time::{Duration, Instant};

use parlor_channel::{
    Fault, Host,
    socket::{Heard, Message, Watched},
};
use prost::Message as _;
use reqwest::Url;
use serde_json::Value;

use crate::{
    api::Api,
    frame::{Frame, Joiner},
    intake,
};

const USUAL_PING_PERIOD: Duration = Duration::from_secs(120);

/// Runs one connection. Its address is good for this one only.
pub async fn run(api: &Api, host: &Host) -> Result<(), Fault> {
    let endpoint = api.socket_endpoint().await?;
    let url = endpoint["URL"].as_str().and_then(|url| Url::parse(url).ok());
    let url = url.ok_or_else(|| Fault::Passing("Feishu's answer held no address".into()))?;
    let service =
        url.query_pairs().find_map(|(key, id)| id.parse().ok().filter(|_| key == "service_id"));
    let period = ping_period(&endpoint["ClientConfig"]).unwrap_or(USUAL_PING_PERIOD);

    let mut socket = Watched::connect(api.http(), url.as_str(), period).await?;
    let mut joiner = Joiner::default();
    let binary = |frame: Frame| Message::binary(frame.encode_to_vec());
    loop {
        let Heard::Frame(bytes) = socket.next().await? else {
            socket.send(binary(Frame::ping(service.unwrap_or(0)))).await?;
            continue;
        };
        let Ok(frame) = Frame::decode(bytes)
            .inspect_err(|error| tracing::warn!(%error, "skipped an unreadable frame"))
        else {
            continue;
        };
        host.health.up();
        if frame.is_pong() {
            ping_period(&serde_json::from_slice(frame.payload()).unwrap_or_default())
                .inspect(|period| socket.set_period(*period));
        } else if let Some(payload) = frame.is_event().then(|| joiner.add(&frame)).flatten() {
            let began = Instant::now();
            let taken =
                intake::take(api, host, &serde_json::from_slice(&payload).unwrap_or_default())
                    .await;
            let taken = taken
                .inspect_err(|fault| tracing::warn!(%fault, "asked Feishu to send an event again"));
            socket
                .send(binary(
                    frame.into_ack(
                        if taken.is_ok() { 200 } else { 500 },
                        began.elapsed().as_millis(),
                    ),
                ))
                .await?;
        }
    }
}

fn ping_period(config: &Value) -> Option<Duration> {
    config["PingInterval"].as_u64().map(|seconds| Duration::from_secs(seconds.clamp(1, 3600)))
}
