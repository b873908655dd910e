use std::io;

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use crate::Shared;

/// An HTTP and SOCKS5 proxy on one port. It alone can resolve names that end in `.test`, which all
/// mean loopback, and it connects to nothing else.
#[derive(Clone)]
pub struct FakeProxy {
    /// Without a scheme.
    pub address: String,
    hosts: Shared<Vec<String>>,
}

impl FakeProxy {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy =
            Self { address: listener.local_addr().unwrap().to_string(), hosts: Shared::default() };
        let serving = proxy.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serving.clone().relay(BufReader::new(client)));
            }
        });
        proxy
    }

    /// Each host that has been asked for.
    pub fn hosts(&self) -> Vec<String> {
        let mut hosts = self.hosts.lock().clone();
        hosts.sort();
        hosts.dedup();
        hosts
    }

    async fn relay(self, mut client: BufReader<TcpStream>) -> io::Result<()> {
        let (host, port) = match client.fill_buf().await? {
            [5, ..] => socks_target(&mut client).await?,
            // The fakes read only a request's path, so it can be passed on as it is.
            request => {
                let url = String::from_utf8_lossy(request)
                    .split(' ')
                    .nth(1)
                    .unwrap_or_default()
                    .to_owned();
                let url = reqwest::Url::parse(&url).map_err(io::Error::other)?;
                (url.host_str().unwrap_or_default().to_owned(), url.port().unwrap_or(0))
            }
        };
        self.hosts.lock().push(host.clone());
        if host.ends_with(".test") {
            copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", port)).await?)
                .await?;
        }
        Ok(())
    }
}

async fn socks_target(client: &mut BufReader<TcpStream>) -> io::Result<(String, u16)> {
    const BY_NAME: u32 = 0x0501_0003;

    let mut methods = vec![0; usize::from(client.read_u16().await? as u8)];
    client.read_exact(&mut methods).await?;
    client.write_all(&[5, 0]).await?;
    if client.read_u32().await? != BY_NAME {
        return Ok(("an address that was resolved already".into(), 0));
    }
    let mut name = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut name).await?;
    let port = client.read_u16().await?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok((String::from_utf8_lossy(&name).into_owned(), port))
}
