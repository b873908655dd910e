//! WebSockets opened through an HTTP client, so that they share its proxy and TLS.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use reqwest::{StatusCode, Upgraded, header};
use tokio::time::{Instant, sleep_until, timeout};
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

/// A socket for protocols in which we ping, and any frame at all shows that the other side lives.
pub struct Watched {
    socket: Socket,
    period: Duration,
    next_ping: Instant,
    unanswered_pings: u8,
}

pub enum Heard {
    /// Text or binary.
    Frame(Bytes),
    /// At once after connecting, and then every period.
    TimeToPing,
}

impl Watched {
    pub async fn connect(
        client: &reqwest::Client,
        url: &str,
        period: Duration,
    ) -> Result<Self, Fault> {
        Ok(Self {
            socket: connect(client, url).await?,
            period,
            next_ping: Instant::now(),
            unanswered_pings: 0,
        })
    }

    pub fn set_period(&mut self, period: Duration) {
        self.next_ping = self.next_ping.min(Instant::now() + period);
        self.period = period;
    }

    pub async fn send(&mut self, message: Message) -> Result<(), Fault> {
        let sent = timeout(http::TIMEOUT, self.socket.send(message)).await;
        Ok(sent.map_err(|_| Fault::Passing("the socket takes no more".into()))??)
    }

    /// Fails when the socket closes, or when two pings have met only silence. Cancel-safe.
    pub async fn next(&mut self) -> Result<Heard, Fault> {
        loop {
            let message = tokio::select! {
                message = self.socket.next() => message.transpose()?,
                () = sleep_until(self.next_ping) => break,
            };
            match message {
                Some(message @ (Message::Text(_) | Message::Binary(_))) => {
                    self.unanswered_pings = 0;
                    return Ok(Heard::Frame(message.into_data()));
                }
                Some(Message::Close(_)) | None => {
                    return Err(Fault::Passing("the platform closed the socket".into()));
                }
                Some(_) => {}
            }
        }
        if self.unanswered_pings == 2 {
            return Err(Fault::Passing("the platform stopped answering pings".into()));
        }
        (self.next_ping, self.unanswered_pings) =
            (Instant::now() + self.period, self.unanswered_pings + 1);
        Ok(Heard::TimeToPing)
    }
}

impl From<tungstenite::Error> for Fault {
    fn from(error: tungstenite::Error) -> Self {
        Self::Passing(format!("the socket failed: {error}"))
    }
}
