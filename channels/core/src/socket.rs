//! WebSockets opened through an HTTP client, so that they share its proxy and TLS.

use reqwest::{StatusCode, Upgraded, header};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        self,
        handshake::{client::generate_key, derive_accept_key},
        protocol::{Role, WebSocketConfig},
    },
};
pub use tungstenite::Message;

use crate::{Fault, http};

pub type Socket = WebSocketStream<Upgraded>;

/// Opens a `ws://` or `wss://` URL.
pub async fn connect(client: &reqwest::Client, url: &str) -> Result<Socket, Fault> {
    let key = generate_key();
    let request = client
        .get(url.replacen("ws", "http", 1))
        .header(header::CONNECTION, "Upgrade")
        .header(header::UPGRADE, "websocket")
        .header(header::SEC_WEBSOCKET_VERSION, "13")
        .header(header::SEC_WEBSOCKET_KEY, &key);
    let response = request.timeout(http::TIMEOUT).send().await?;

    let accept = response.headers().get(header::SEC_WEBSOCKET_ACCEPT);
    let proven = accept.is_some_and(|accept| *accept == derive_accept_key(key.as_bytes()));
    let status = response.status();
    if status != StatusCode::SWITCHING_PROTOCOLS || !proven {
        return Err(Fault::Passing(format!("the socket was refused with HTTP {status}")));
    }
    let config = WebSocketConfig::default().read_buffer_size(8 << 10);
    Ok(Socket::from_raw_socket(response.upgrade().await?, Role::Client, Some(config)).await)
}

impl From<tungstenite::Error> for Fault {
    fn from(error: tungstenite::Error) -> Self {
        Self::Passing(format!("the socket failed: {error}"))
    }
}
