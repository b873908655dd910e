use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::ring},
};

/// TLS in front of a fake, with a new self-signed certificate.
pub struct TlsFront {
    pub url: String,
    pub certificate_pem: String,
}

impl TlsFront {
    /// The certificate is for `name`, and the address is always 127.0.0.1.
    pub async fn before(fake_url: &str, name: &str) -> Self {
        let rcgen::CertifiedKey { cert, signing_key } =
            rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        #[expect(deprecated, reason = "the provider that the server is built with")]
        let provider = Arc::new(ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![cert.der().clone()], signing_key.into());
        let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, fake) = (
            format!("https://{}", listener.local_addr().unwrap()),
            fake_url.replace("http://", ""),
        );
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (acceptor, fake) = (acceptor.clone(), fake.clone());
                tokio::spawn(async move {
                    let mut client = acceptor.accept(client).await?;
                    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(fake).await?)
                        .await
                });
            }
        });
        Self { url, certificate_pem: cert.pem() }
    }
}
